import json
import re
from pathlib import Path

import pytest

from codrive.flows.ablation_tables import SCORES, TABLES, Outcome, write_tables
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.files import tree_hashes
from codrive.pipeline.evaluate.summary import METRICS
from codrive.pipeline.params.files import preset, validated, with_overrides
from codrive.pipeline.train.selection import model_for

AFTER = {"select", "train@stage6", "export", "generate", "evaluate", "report"}
EDITS = {
    "model.attention=local": [4, 5],
    "model.geometry=per_vehicle": [4, 5],
    "model.geometry=none": [2, 3, 4, 5],
    "model.camera_pool=2": [2, 3, 4, 5],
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


def outcome(params, extra):
    cases = [
        {"case": f"c{n}", "scene": f"c{n}", "method": method, "le_at": []}
        | {metric: [] for metric in METRICS}
        | {"ade": [n + error]}
        for n in range(8)
        for method, error in (("codrive", 1 + extra), ("recorded", 0))
    ]
    return Outcome(params, {"codrive": {"ade": 4.5 + extra}, "recorded": {"ade": 3.5, "fdd": extra > 1}}, cases)


def test_each_set_is_a_table_with_paired_differences_and_a_stand_in_is_called_one(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    second = validated(with_overrides(preset("quick"), ["simulate.benchmark.style=old_town"]), "test")
    write_tables({"one": {"a": outcome(quick, 0), "b": outcome(quick, 0.25)}, "two": {"c": outcome(second, 2)}})
    assert list(json.loads(SCORES.read_text())) == ["a", "b", "recorded", "c", "recorded_two"]
    _, one, two = TABLES.read_text().split("## ")
    assert re.search(r"\| b \| 4\.75 \[.*?\] \[Δ 0\.25, 0\.25\]", one)
    assert ("stand-in" in one, "stand-in" in two) == (False, True)
    with pytest.raises(UserError, match="different cases"):
        write_tables({"one": {"a": outcome(quick, 0), "c": outcome(second, 0)}})


@pytest.mark.parametrize("name", ["study", "lora", "node", "paper"])
def test_the_presets_variants_are_valid_and_the_paper_has_no_addition(paper, name):
    for changes in (changes for variants in preset(name)["ablations"].values() for changes in variants.values()):
        validated(with_overrides(preset(name), changes), "test", for_training=True)
    assert not any([paper.model.reprojection, paper.model.boxes, paper.model.reach, paper.model.actors])
    stages = paper.train.stages.values()
    assert not any([paper.train.stage6.steps, *(stage.excerpt for stage in stages)])
    aids = {"loss", "box_weight", "perceptual", "random_start", "actor_dropout"}
    assert not paper.train.recipe.model_dump(include=aids, exclude_defaults=True)


@pytest.mark.slow
def test_one_command_shares_stages_and_writes_every_table(workspace):
    workspace.set("ablations={}", "ablations.few={full: [], local: [model.attention=local]}")
    workspace.set("ablations.mixing={mixed: [], unmixed: [train.stage5.steps=0]}")
    before = Path("params.yaml").read_text(), tree_hashes(Path("outputs"))
    output = workspace.run("codrive", "ablate")
    trained = re.findall(r"\[(\w+)\] Running stage 'train@stage(\d)'", output)
    assert trained == [("local", "4"), ("local", "5"), ("unmixed", "5")]
    assert (Path("params.yaml").read_text(), tree_hashes(Path("outputs"))) == before
    scores = json.loads(SCORES.read_text())
    assert list(scores) == ["full", "local", "reprojection", "frozen", "recorded", "mixed", "unmixed"]
    assert scores["full"] == workspace.json("reports/metrics.json")["codrive"]
    _, few, mixing = TABLES.read_text().split("## ")
    assert "| local |" in few
    assert "| unmixed |" in mixing
    assert "[Δ " in mixing
