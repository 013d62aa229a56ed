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
def stage(name: str, item: Annotated[str, typer.Argument()] = "") -> None:
    """Run one stage of dvc.yaml. `dvc repro` calls this."""
    from codrive.pipeline.stages import run_stage

    run_stage(name, item)


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit("error: " + textwrap.indent(str(error), " " * 7).lstrip())
