"""Scores the model, the baselines, the frozen first frames and the recording on the benchmark."""

from codrive.pipeline.evaluate.workspace import score_workspace
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    score_workspace(context.params, context.state, context.code)
