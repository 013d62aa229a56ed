"""The flows. Each runs in the workspace that is its working directory."""

import base64
import json
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from prefect import flow, get_run_logger, task
from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, wait

from codrive.flows.ablation_tables import TABLES
from codrive.flows.ablations import run_ablations
from codrive.flows.graph import DvcStage, dvc, stages_for
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.params.files import PARAMS, change_params
from codrive.pipeline.params.root import METRICS_SECTIONS

RESOURCE_LOCKS: dict[str, threading.Lock] = defaultdict(threading.Lock)


def _worth_retrying(task: Any, task_run: Any, state: Any) -> bool:
    return not isinstance(state.result(raise_on_failure=False), UserError)


@task(
    task_run_name="{stage.name}",
    retries=2,
    retry_delay_seconds=5,
    retry_condition_fn=_worth_retrying,
    cache_policy=NO_CACHE,
)
def run_stage(stage: DvcStage) -> None:
    """DVC decides whether there is anything to do, so a flow and `dvc repro` each skip what the other has done."""
    with RESOURCE_LOCKS[stage.resource] if stage.resource else nullcontext():
        dvc(["repro", "--single-item", stage.name], get_run_logger().info)


def _reproduce(targets: Sequence[str], overrides: Sequence[str] | None) -> None:
    stages = stages_for(targets)
    layout.STATE.mkdir(parents=True, exist_ok=True)
    with FileLock(layout.STATE / "flow.lock"):  # a second run must not change params.yaml under the first
        if overrides:
            change_params(PARAMS, overrides)
        futures: dict[str, PrefectFuture[None]] = {}
        for stage in stages:
            futures[stage.name] = run_stage.submit(
                stage, return_state=False, wait_for=[futures[name] for name in stage.upstream]
            )
        wait(list(futures.values()))
        for future in futures.values():
            future.result()
        if "evaluate" in futures:
            metrics = json.loads(layout.METRICS.read_text())
            rows = [{"method": method} | scores for method, scores in metrics.items() if method not in METRICS_SECTIONS]
            create_table_artifact(rows, key="scores")
        if "report" in futures:
            picture = base64.b64encode(layout.PREVIEW.read_bytes()).decode()
            create_image_artifact(
                f"data:image/jpeg;base64,{picture}", key="preview", description="Generated above, recorded below"
            )


@flow
def pipeline(target: str = "", overrides: list[str] | None = None) -> None:
    """Everything, or one stage and what it needs. Overrides are `key=value`, and are written to params.yaml."""
    _reproduce([target] if target else [], overrides)


@flow
def collection(target: str = "simulate", overrides: list[str] | None = None) -> None:
    """Simulated clips."""
    _reproduce([target], overrides)


@flow
def data(target: str = "select", overrides: list[str] | None = None) -> None:
    """Clips, captions and latents: all that training reads."""
    _reproduce([target], overrides)


@flow
def training(target: str = "export", overrides: list[str] | None = None) -> None:
    """The five training stages, and the model."""
    _reproduce([target], overrides)


@flow
def evaluation(target: str = "report", overrides: list[str] | None = None) -> None:
    """Generation, scores and the report."""
    _reproduce([target], overrides)


@flow
def ablations(target: str = "", overrides: list[str] | None = None) -> None:
    """A set of variants from params.yaml, or all sets. Overrides apply to every variant, and are not written."""

    @task(task_run_name="{name}", retries=2, retry_condition_fn=_worth_retrying, cache_policy=NO_CACHE)
    def run_variant(name: str, workspace: Path) -> None:
        dvc(["repro", "evaluate"], get_run_logger().info, workspace)

    run_ablations([target] if target else [], overrides or [], run_variant)
    create_markdown_artifact(TABLES.read_text(), key="ablations")


FLOWS = (pipeline, collection, data, training, evaluation, ablations)
