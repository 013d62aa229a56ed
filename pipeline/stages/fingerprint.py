"""Runs first and every time. It writes a small file for each input that DVC cannot see: code, models and raw data."""

from pathlib import Path

from codrive.pipeline.core import layout
from codrive.pipeline.core.files import file_hash
from codrive.pipeline.core.seeds import digest
from codrive.pipeline.ingest.stamps import sources_fingerprint
from codrive.pipeline.runner.dvc_cache import drop_edited_objects
from codrive.pipeline.runner.fingerprints import stage_fingerprint
from codrive.pipeline.runner.graph import is_frozen, require_current_graph
from codrive.pipeline.runner.inputs import content_hash, link_ignored_inputs, local_models
from codrive.pipeline.runner.stage import Context, stage_names
from codrive.pipeline.simulate.versions import simulator_versions
from codrive.pipeline.train.estimate import require_gpus
from codrive.pipeline.train.saved_run import SavedRun


def run(context: Context) -> None:
    params = context.params
    require_current_graph()
    link_ignored_inputs(params)
    if params.model.pretrained:  # as the first stage, it stops a long run that could not finish
        require_gpus(params)
    drop_edited_objects(context.state / "cache-checked")

    fingerprints = {stage: stage_fingerprint(stage, *local_models(params, stage)) for stage in stage_names()}
    fingerprints["simulate"] = stage_fingerprint("simulate", *simulator_versions(params.simulate))
    maps = [Path(town) for cases in params.simulate.sets.values() for town in cases.map_files]
    fingerprints["maps"] = digest([file_hash(path) for path in maps])
    cutting = digest(fingerprints["ingest"], params.clips, params.sources)
    fingerprints["sources"] = "frozen" if is_frozen("ingest") else sources_fingerprint(params.sources, cutting)
    for name, stage in params.train.stages.items():
        fingerprints[f"start-{name}"] = content_hash(stage.start) if stage.start else "the stage before"
        SavedRun.of_stage(name).catch_up(params)

    layout.FINGERPRINTS.mkdir(parents=True, exist_ok=True)
    for name, fingerprint in fingerprints.items():
        (layout.FINGERPRINTS / name).write_text(fingerprint)
