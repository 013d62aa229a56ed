"""Virtual environments for programs that cannot share ours: CARLA's client and vLLM."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codrive.pipeline.core.errors import UserError

RECEIPT = "codrive-requirements.txt"  # written last, so that an install that was cut short does not count


@dataclass(frozen=True)
class SideEnvironment:
    folder: Path
    python_version: str
    requirements: Sequence[str]

    @property
    def python(self) -> Path:
        return self.folder.absolute() / "bin/python"

    @property
    def is_current(self) -> bool:
        receipt = self.folder / RECEIPT
        return self.python.exists() and receipt.exists() and receipt.read_text().split() == list(self.requirements)

    def install(self) -> None:
        """Make the environment anew, unless it already holds these requirements."""
        if self.is_current:
            return
        if self.folder.exists() and any(self.folder.iterdir()) and not (self.folder / "pyvenv.cfg").exists():
            raise UserError(f"{self.folder} is not empty, and not a virtual environment. Choose another folder.")
        if self.folder.resolve() == Path(sys.prefix).resolve():
            raise UserError(f"{self.folder} is CoDrive's own environment. Choose another folder.")
        if not self._uv("venv", "--clear", "--no-project", "--python", self.python_version, str(self.folder)):
            raise UserError(
                f"Python {self.python_version} is not installed, and uv could not download it; see above.\n"
                f"Put a python{self.python_version} on the PATH, and run this again."
            )
        if not self._uv("pip", "install", "--compile-bytecode", "--python", str(self.python), *self.requirements):
            raise UserError(f"{', '.join(self.requirements)} could not be installed into {self.folder}; see above.")
        (self.folder / RECEIPT).write_text("\n".join(self.requirements))

    def _uv(self, *arguments: str) -> bool:
        # pyenv's shims run only the version that is selected.
        environment = os.environ | {"PYENV_VERSION": self.python_version}
        return subprocess.run([sys.executable, "-m", "uv", *arguments], env=environment).returncode == 0
