"""The `codrive` command. Each verb imports what it needs, so that --help answers at once."""

import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from codrive.pipeline.errors import UserError

app = typer.Typer(
    help="Multi-vehicle driving video generation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a parameter.")]


@app.command()
def init(
    folder: Path,
    preset: Annotated[str, typer.Option(help="smoke, quick or study.")] = "quick",
    overrides: Overrides = None,
) -> None:
    """Make a workspace in which `dvc repro` runs the pipeline."""
    from codrive.pipeline.workspace import init_workspace

    init_workspace(folder, preset, overrides or [])
    print(f"Ready. Run `dvc repro` in {folder}")


@app.command()
def ingest(
    source: Annotated[str, typer.Argument(help="The kind of data: video.")],
    root: Path,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    frames: Annotated[int | None, typer.Option(help="Frames in a clip: 4k+1.")] = None,
    overrides: Overrides = None,
) -> None:
    """Cut recordings into 10 Hz clips."""
    from codrive.pipeline.ingest.command import ingest_folder

    lengths = [] if frames is None else [f"clips.frames={frames}"]
    print(f"{ingest_folder(source, root, out, [*(overrides or []), *lengths])} clips in {out}")


@app.command()
def plan(
    town: Annotated[Path, typer.Option("--map", help="An OpenDRIVE file.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    count: Annotated[int, typer.Option(min=1, max=1_000_000)] = 24,
    seed: int = 0,
    overrides: Overrides = None,
) -> None:
    """Preview scenarios on a map, without a simulator."""
    from codrive.pipeline.params.files import command_params
    from codrive.pipeline.simulate.preview import preview

    preview(command_params(overrides or []), town, count, seed, out)
    print(f"See {out / 'plans.png'}")


@app.command()
def collect(overrides: Overrides = None) -> None:
    """Simulate into the shared storage at runtime.collection, for `dvc repro` to adopt. Run it again to resume."""
    from codrive.pipeline.code_hash import code_fingerprint
    from codrive.pipeline.params.files import command_params
    from codrive.pipeline.simulate import collection

    collection.collect(command_params(overrides or []), code_fingerprint("simulate"))


@app.command()
def carla_check(overrides: Overrides = None) -> None:
    """Film one case on a real CARLA server, and check its synchronisation and geometry."""
    from codrive.pipeline.params.files import command_params
    from codrive.pipeline.simulate.carla.check import check_carla

    check_carla(command_params(overrides or []))


@app.command()
def stage(name: str, item: Annotated[str, typer.Argument()] = "") -> None:
    """Run one stage of dvc.yaml. `dvc repro` calls this."""
    from codrive.pipeline.stages import run_stage

    run_stage(name, item)


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit("error: " + textwrap.indent(str(error), " " * 7).lstrip())
