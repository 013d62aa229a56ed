"""Running real commands under faults and limits, and watching all that they start."""

import os
import resource
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import psutil

MARK = "CODRIVE_DRILL"


class Run(subprocess.Popen):
    """Its descendants carry a mark, by which they are found even after they are orphaned."""

    def __init__(self, *command, cwd, environment=None, **options):
        self.mark = uuid.uuid4().hex
        environment = os.environ | {MARK: self.mark, "PYTHONUNBUFFERED": "1"} | (environment or {})
        # A shell's background jobs ignore Ctrl-C, and their children would too.
        command = ["env", "--default-signal=INT", *command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        super().__init__(list(map(str, command)), cwd=cwd, env=environment, start_new_session=True, **pipes, **options)

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self.mark:
                    found.append(process)
        return found

    def wait_for(self, text):
        return any(text in line for line in self.stdout)

    def assert_all_end(self, seconds=60):
        deadline = time.monotonic() + seconds
        while (alive := self.family()) and time.monotonic() < deadline:
            time.sleep(0.2)
        names = [process.cmdline()[:4] for process in alive]
        for process in alive:
            process.kill()
        assert not names, names

    def finish(self):
        output = self.communicate(timeout=900)[0]
        assert self.returncode == 0, output
        return output


def refused(*command, cwd, **options):
    """The output of a command that must fail with a message and no traceback."""
    run = Run(*command, cwd=cwd, **options)
    output = run.communicate(timeout=600)[0]
    assert run.returncode > 0, output
    assert "error: " in output, output
    assert "Traceback" not in output, output
    return output


def limited(**limits):
    def apply():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name.upper()}"), (value, value))

    return apply


def cost(*command, cwd):
    """CPU seconds, and peak memory in MB."""
    run = Run(*command, cwd=cwd)
    output = run.stdout.read()
    _, status, usage = os.wait4(run.pid, 0)
    run.returncode = status
    assert status == 0, output
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


@contextmanager
def read_only(folder):
    """Yields the prefix that a command needs for this to bind root too."""
    folder.chmod(0o555)
    try:
        yield ["setpriv", "--bounding-set", "-dac_override"] if os.geteuid() == 0 else []
    finally:
        folder.chmod(0o755)
