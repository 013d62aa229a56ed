"""The entry point: the pipeline's commands, and the two that run whole pipelines."""

from typing import Annotated

import typer

from codrive.pipeline.cli.app import Overrides, app, main

__all__ = ["main"]


@app.command()
def serve(port: int = 4200) -> None:
    """Start a Prefect server on loopback, and serve this workspace's deployments."""
    from codrive.flows.serving import serve_workspace

    serve_workspace(port)


@app.command()
def ablate(
    names: Annotated[list[str] | None, typer.Argument(help="Sets under `ablations`; by default all.")] = None,
    overrides: Overrides = None,
) -> None:
    """Train and score sets of variants, sharing their common stages, and write a table for each set."""
    from codrive.flows.ablation_tables import TABLES
    from codrive.flows.ablations import run_ablations
    from codrive.flows.graph import dvc

    run_ablations(
        names or [],
        overrides or [],
        lambda variant, scratch: dvc(["repro", "evaluate"], lambda line: print(f"[{variant}] {line}"), scratch),
    )
    print(f"See {TABLES}")
