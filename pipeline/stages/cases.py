"""Writes the benchmark's cases and the users' own held-out clips, cut to length, each as one set of clips."""

from codrive.pipeline.clips.shards import write_shard
from codrive.pipeline.clips.suites import BENCHMARK, HELD_OUT
from codrive.pipeline.evaluate.cases import benchmark_cases, held_out_cases
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    params = context.params
    for suite, choose in ((BENCHMARK, benchmark_cases), (HELD_OUT, held_out_cases)):
        cases = choose(params.cases, params.clips.crf)
        suite.clips.mkdir(parents=True, exist_ok=True)
        write_shard(suite.clips, suite.name, cases)
