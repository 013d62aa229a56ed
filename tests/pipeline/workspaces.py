import importlib
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from codrive.pipeline.params.files import read_yaml, validated, with_overrides
from codrive.pipeline.runner.stage import stage_context


@dataclass
class Workspace:
    root: Path

    @classmethod
    def create(cls, root, preset="smoke"):
        subprocess.run(["codrive", "init", root, "--preset", preset], check=True)
        return cls(root)

    def copy(self, root):
        # Plain copies, so that they are writable, unlike the links into DVC's cache.
        return Workspace(shutil.copytree(self.root, root, copy_function=shutil.copyfile))

    @property
    def params(self):
        return validated(read_yaml(self.root / "params.yaml"), "params.yaml")

    def set(self, *overrides):
        YAML().dump(with_overrides(read_yaml(self.root / "params.yaml"), overrides), self.root / "params.yaml")

    def run(self, *command):
        result = subprocess.run(command, cwd=self.root, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def stage(self, name, item=""):
        """Run a stage in this process, which must be in the workspace, after deleting its outputs as DVC does."""
        graph = read_yaml(self.root / "dvc.yaml")["stages"]
        outputs = [own["outs"] for own in graph.values() if own.get("cmd") == f"codrive stage {name} {item}".strip()]
        self.run("rm", "-rf", *outputs[0] if outputs else [f"outputs/stages/{item}", f"outputs/logs/{item}"])
        with stage_context(name, item) as context:
            importlib.import_module(f"codrive.pipeline.stages.{name}").run(context)

    def repro(self, *targets):
        """The stages that ran, apart from the one that always does."""
        return set(re.findall(r"Running stage '(.+)'", self.run("dvc", "repro", *targets))) - {"fingerprint"}

    def commit(self):
        self.run("git", "add", "--all")
        self.run(
            "git", "-c", "user.name=T", "-c", "user.email=t@localhost", "commit", "--quiet", "--message", "Results"
        )

    def json(self, path):
        return json.loads((self.root / path).read_text())

    def sources_seen(self, stage):
        return set(self.json(f"outputs/logs/stage{stage}/metrics.json")["samples"])
