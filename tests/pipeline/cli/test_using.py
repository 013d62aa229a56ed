"""The product as it is installed, shared and looked at."""

import re
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from codrive.pipeline.cli.doctor import examine
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.reference import reference
from tests.pipeline.workspaces import Workspace

CHECKOUT = Path(__file__).parents[3]


def test_the_page_of_parameters_is_current():
    assert (CHECKOUT / "docs/parameters.md").read_text(encoding="utf-8") == reference() + "\n"


def test_help_loads_nothing_heavy():
    code = "import sys, codrive.flows.cli; print(*sorted({'numpy', 'pydantic', 'prefect', 'dvc'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_doctor_passes_a_working_setup_and_names_each_problem(workspace, capsys):
    examine(workspace.params)
    workspace.set(
        "sources.mine.root=nowhere",
        "simulate.pairs={simulator: carla, towns: [Town01], cases: 1000000000000}",
        "evaluate.depth={kind: unidepth, model: outputs}",
    )
    workspace.set("runtime.carla.environment=no-client", "caption.model=outputs")
    with pytest.raises(UserError, match="5 of the checks failed"):
        examine(workspace.params)
    problems = re.findall(r"PROBLEM  (.+?):", capsys.readouterr().out)
    assert problems == ["disk", "CARLA's client", "CARLA's server", "source mine", "unidepth"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_smoke_preset_and_an_upgrade_reruns_what_it_changed(tmp_path, monkeypatch, way):
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, tmp_path / "clone"], check=True)
    venv.create(environment := tmp_path / "environment", with_pip=True)
    # The dependencies are borrowed, to save gigabytes. A .pth file's folders do not bring their own .pth files.
    (packages,) = environment.glob("lib/*/site-packages")
    pip = [environment / "bin/python", "-m", "pip", "--quiet"]

    def install():
        source = f"git+{(tmp_path / 'clone').as_uri()}"
        if way == "wheel":
            subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
            (source,) = tmp_path.glob("codrive-*.whl")
        subprocess.run([*pip, "install", "--no-deps", "--force-reinstall", source], check=True)

    install()
    (packages / "zz_dependencies.pth").write_text(site.getsitepackages()[0])
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=":")
    workspace = Workspace.create(tmp_path / "an empty folder")
    assert str(environment) in workspace.run("python", "-c", "import codrive.pipeline as p; print(p.__file__)")
    workspace.repro()
    assert workspace.json("reports/metrics.json")["codrive"]["psnr"] > 10

    with (tmp_path / "clone/pipeline/report/figures.py").open("a") as file:
        file.write("CHANGED = True\n")
    subprocess.run(
        ["git", "-c", "user.name=T", "-c", "user.email=t@localhost", "commit", "-qam", "Change"],
        cwd=tmp_path / "clone",
        check=True,
    )
    install()
    assert workspace.repro() == {"data_report", "report"}


@pytest.mark.slow
def test_a_fresh_clone_has_nothing_to_rerun_after_dvc_pull(workspace, tmp_path):
    workspace.run("dvc", "remote", "add", "--default", "storage", tmp_path / "remote")
    workspace.commit()
    workspace.run("dvc", "push")
    workspace.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Workspace(tmp_path / "clone")
    clone.run("dvc", "pull")
    assert clone.repro() == set()
    assert (clone.root / "reports/index.html").exists()


@pytest.mark.slow
def test_dvc_experiments_metrics_and_plots(workspace):
    workspace.commit()
    workspace.run("git", "config", "user.name", "T")
    workspace.run("git", "config", "user.email", "t@localhost")
    workspace.run("dvc", "exp", "run", "-S", "sampler.steps=1")
    assert "codrive.psnr" in workspace.run("dvc", "metrics", "diff")
    workspace.run("dvc", "plots", "show")
    assert "stage5" in Path("dvc_plots/index.html").read_text()
