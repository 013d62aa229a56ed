"""Running a test where nothing but loopback can be reached: `python tests/loopback.py COMMAND…`."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS = 0x8914
UP_AND_LOOPBACK = 0x1 | 0x8


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def run_isolated(request):
    """Run the requesting test again, in a network namespace of its own."""
    isolate = ["unshare", "--map-root-user", "--net", sys.executable, __file__]
    command = [*isolate, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", request.node.nodeid]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "1 passed" in result.stdout


if __name__ == "__main__":
    assert is_isolated()
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP_AND_LOOPBACK))
    os.execvp(sys.argv[1], sys.argv[1:])
