"""Writes reports/index.html or reports/data.html, which open from disk."""

from codrive.pipeline.clips.suites import filled_suites
from codrive.pipeline.core import layout
from codrive.pipeline.evaluate.scores import read_summary
from codrive.pipeline.report.data import write_data_report
from codrive.pipeline.report.run import write_run_report
from codrive.pipeline.runner.stage import Context


def run(context: Context) -> None:
    if context.item == "data":
        write_data_report(layout.REAL_CLIPS, layout.REPORTS / "data.html")
    else:
        write_run_report({suite: read_summary(suite.scores) for suite in filled_suites()})
