"""A key that a stage reads but dvc.yaml does not declare would leave stale results; the reverse would waste work."""

import importlib
import shutil
import signal

from dvc.repo import Repo

from codrive.pipeline.params.base import Group
from codrive.pipeline.runner.stage import Context

# Without sources or baselines these stages have nothing to do, and do not look at their settings.
IDLE = {"caption": {"caption"}, "baselines": {"generate.seed", "clips.crf"}}


def paths_of(group, prefix=""):
    paths = {id(group): prefix}
    for key, value in group:
        if isinstance(value, Group):
            paths |= paths_of(value, f"{prefix}{key}.")
    return paths


def under(key, parent):
    return f"{key}.".startswith(f"{parent}.")


def test_each_stage_reads_the_keys_it_declares(workspace, monkeypatch):
    with Repo(".") as repo:
        stages = [
            (
                stage.addressing,
                stage.cmd.split()[2:],
                {key for dep in stage.params for key in dep.params},
                [out.fs_path for out in stage.outs],
            )
            for stage in repo.index.stages
            if not stage.always_changed
        ]
    params, read = workspace.params, set()
    paths = paths_of(params)

    def noting(group, name):
        if id(group) in paths and name in type(group).model_fields:
            read.add(paths[id(group)] + name)
        return object.__getattribute__(group, name)

    monkeypatch.setattr(Group, "__getattribute__", noting)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    faults = {}
    for name, (package, *item), declared, outputs in stages:
        workspace.run("rm", "-rf", *outputs)
        shutil.rmtree(state := workspace.root / "-".join([package, *item]), ignore_errors=True)
        state.mkdir()
        read.clear()
        importlib.import_module(f"codrive.pipeline.stages.{package}").run(Context(params, "".join(item), state, "code"))
        # A group of which no key was read singly was used whole.
        used = {
            key
            for key in read
            if not any(other != key and under(other, key) for other in read) and not under(key, "runtime")
        }
        undeclared = {key for key in used if not any(under(key, parent) for parent in declared)}
        unread = {parent for parent in declared if not any(under(key, parent) for key in used)} - IDLE.get(name, set())
        if undeclared or unread:
            faults[name] = {"undeclared": undeclared, "unread": unread}
    assert faults == {}
