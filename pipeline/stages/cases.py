"""Writes the chosen cases, cut to the benchmark's length, as one set of clips."""

from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.cases import benchmark_cases
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    cases = benchmark_cases(context.params.cases, context.params.clips.crf)
    layout.BENCHMARK.mkdir(parents=True, exist_ok=True)
    write_shard(layout.BENCHMARK, "benchmark", cases)
