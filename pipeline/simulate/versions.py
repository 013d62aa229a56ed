"""The versions of the simulators that are ours. They are apart from the stage's, which also covers CARLA's clips."""

from codrive.pipeline.params.simulation import Simulate
from codrive.pipeline.simulate.builtin import RENDERER_VERSION


def simulator_versions(settings: Simulate) -> list[str]:
    uses_builtin = any(cases.cases and cases.simulator == "builtin" for cases in settings.sets.values())
    return [f"builtin {RENDERER_VERSION}"] if uses_builtin else []
