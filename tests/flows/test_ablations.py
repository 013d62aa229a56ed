import json
import re
from pathlib import Path

import pytest

from codrive.pipeline.files import tree_hashes
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.select.stage import model_for

AFTER = {"select", "export", "generate", "evaluate", "report"}
EDITS = {
    "model.attention=local": [4, 5],
    "model.geometry=per_vehicle": [4, 5],
    "model.geometry=none": [2, 3, 4, 5],
}


@pytest.mark.parametrize(("edit", "stages"), EDITS.items())
def test_an_option_enters_the_first_stage_in_which_it_can_matter(quick, edit, stages):
    edited, recipe = validated(with_overrides(preset("quick"), [edit]), "test"), list(quick.train.stages.values())
    assert [n for n in range(1, 6) if model_for(recipe[:n], quick) != model_for(recipe[:n], edited)] == stages


@pytest.mark.slow
def test_each_ablation_reruns_exactly_its_stages_and_undoing_it_restores_them(workspace):
    original, model = Path("params.yaml").read_text(), tree_hashes(Path("outputs/model"))
    for edit, stages in (
        ("model.attention=local", [4, 5]),
        ("model.geometry=none", [2, 3, 4, 5]),
        ("train.stage5.steps=0", [5]),
    ):
        workspace.set(edit)
        assert workspace.repro() == AFTER | {f"train@stage{number}" for number in stages}
        assert tree_hashes(Path("outputs/model")) != model
        Path("params.yaml").write_text(original)
        assert workspace.repro() == set()
        assert tree_hashes(Path("outputs/model")) == model


@pytest.mark.slow
def test_one_command_shares_stages_and_writes_both_tables(workspace):
    workspace.set("ablations.few={full: [], local: [model.attention=local], unmixed: [train.stage5.steps=0]}")
    before = Path("params.yaml").read_text(), tree_hashes(Path("outputs"))
    output = workspace.run("codrive", "ablate", "few")
    trained = re.findall(r"\[(\w+)\] Running stage 'train@stage(\d)'", output)
    assert trained == [("local", "4"), ("local", "5"), ("unmixed", "5")]
    assert (Path("params.yaml").read_text(), tree_hashes(Path("outputs"))) == before
    scores = json.loads(Path("reports/ablation.json").read_text())
    assert list(scores) == ["full", "local", "unmixed", "recorded"]
    assert scores["full"] == workspace.json("reports/metrics.json")["codrive"]
    _, second, third = Path("reports/ablation.md").read_text().split("## Table")
    assert "| local |" in second
    assert "| unmixed |" in third
    assert "[Δ " in third
