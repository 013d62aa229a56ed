"""Which parameters each command reads, so that a `--set` that would have no effect is refused."""

from collections.abc import Sequence

from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import changed_keys, command_params
from codrive.pipeline.params.root import Params

WORKERS = ("runtime.workers", "runtime.model_workers", "runtime.device")
SCORING = (*WORKERS, "evaluate")
SAMPLER_HINT = "A model is saved with its sampler. `codrive export STAGE --set sampler.KEY=VALUE` gives it another."
# Commands that are not listed read everything. `codrive ingest` adds its own source.
USED_KEYS = {
    "setup-vllm": ("runtime.vllm.environment",),
    "setup-carla": ("runtime.carla.environment",),
    "ingest": ("runtime.workers", "clips"),
    "plan": ("clips", "simulate.planning", "simulate.rig", "simulate.pairs.vehicles"),
    "collect": ("runtime.workers", "runtime.collection", "runtime.carla", "clips", "simulate"),
    "carla-check": ("runtime.carla", "clips", "simulate"),
    "evaluate": SCORING,
    "sensitivity": SCORING,
    "agreement": SCORING,
    "generate": (*WORKERS, "generate.seed", "clips.crf"),
    "generate-cases": (*WORKERS, "generate", "clips.crf", "train.recipe.shift"),
    "export": ("sampler", "clips.frames", "clips.height", "clips.width"),
}


def refuse_unused(command: str, overrides: Sequence[str], used: Sequence[str]) -> None:
    for key in changed_keys(overrides):
        if not any(f"{key}.".startswith(f"{group}.") for group in used):
            hint = f"\n{SAMPLER_HINT}" if key.startswith("sampler") else ""
            raise UserError(f"`codrive {command}` does not use {key}. It uses {', '.join(used)}.{hint}")


def params_for(command: str, overrides: Sequence[str]) -> Params:
    params = command_params(overrides)  # first, so that a mistyped key gets its suggestion
    if command in USED_KEYS:
        refuse_unused(command, overrides, USED_KEYS[command])
    return params
