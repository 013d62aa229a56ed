"""The `codrive` command. Each verb imports what it needs, so that --help answers at once."""

import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codrive.pipeline.core.errors import explained

if TYPE_CHECKING:
    from codrive.pipeline.params.root import Params

app = typer.Typer(
    help="Multi-vehicle driving video generation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a parameter.")]
NewFolder = Annotated[Path, typer.Option(help="A new or empty folder.")]


def _params(command: str, overrides: list[str] | None) -> "Params":
    from codrive.pipeline.cli.overrides import params_for

    return params_for(command, overrides or [])


@app.command()
def init(
    folder: Path,
    preset: Annotated[
        str | None, typer.Option(help="smoke, quick (the default), study, wan, lora, node or paper.")
    ] = None,
    model: Annotated[Path | None, typer.Option("--from", help="A trained model to go on from.")] = None,
    overrides: Overrides = None,
) -> None:
    """Make a workspace in which `dvc repro` runs the pipeline."""
    from codrive.pipeline.cli.init import init_workspace

    if model:
        from codrive.pipeline.model_io.trained import settings_of

        suited, settings = settings_of(model)
        init_workspace(folder, preset or suited, [*settings, *(overrides or [])])
    else:
        init_workspace(folder, preset or "quick", overrides or [])
    print(f"Ready. Run `dvc repro` in {folder}")


@app.command()
def upgrade() -> None:
    """Renew this workspace's dvc.yaml, after an upgrade of CoDrive."""
    from codrive.pipeline.cli.upgrade import upgrade_workspace

    upgrade_workspace()


@app.command()
def ingest(
    source: Annotated[
        str, typer.Argument(help="nuscenes, waymo, pandaset, opendv, covla, openmars, video, logs, clips.")
    ],
    root: Path,
    out: NewFolder,
    frames: Annotated[int | None, typer.Option(help="Frames in every clip: 4k+1.")] = None,
    split: Annotated[str | None, typer.Option(help="Only train, val or test.")] = None,
    views: Annotated[str | None, typer.Option(help="front (left, center and right), or all.")] = None,
    overrides: Overrides = None,
) -> None:
    """Cut a dataset or your own recordings into 10 Hz clips."""
    from codrive.pipeline.cli.ingest import ingest_folder

    options = [] if frames is None else [f"clips.frames={frames}", f"sources.{source}.min_frames={frames}"]
    options += [] if split is None else [f"sources.{source}.splits=[{split}]"]
    options += [] if views is None else [f"sources.{source}.views={views}"]
    count = ingest_folder(source, root, out, [*(overrides or []), *options])

    from codrive.pipeline.report.data import write_data_report

    write_data_report(out, out / "report.html")
    print(f"{count} clips in {out}. See {out / 'report.html'}")


@app.command()
def download_opendv(root: Path, mini: Annotated[bool, typer.Option(help="Only the Mini set.")] = False) -> None:
    """Fetch the videos of OpenDV's list, which ROOT holds, with yt-dlp."""
    from codrive.pipeline.ingest import download

    download.download_opendv(root, mini)


@app.command()
def setup_vllm(overrides: Overrides = None) -> None:
    """Install vLLM into an environment of its own, for captioning."""
    from codrive.pipeline.caption.server import set_up

    set_up(_params("setup-vllm", overrides).runtime.vllm)


@app.command()
def setup_carla(overrides: Overrides = None) -> None:
    """Install CARLA's client into an environment of its own, on Python 3.12."""
    from codrive.pipeline.simulate.carla.environment import client_environment

    environment = client_environment(_params("setup-carla", overrides).runtime.carla.environment)
    environment.install()
    print(f"CARLA's client is in {environment.folder}")


@app.command()
def plan(
    town: Annotated[Path, typer.Option("--map", help="An OpenDRIVE file.")],
    out: NewFolder,
    count: Annotated[int, typer.Option(min=1, max=1_000_000)] = 24,
    seed: int = 0,
    overrides: Overrides = None,
) -> None:
    """Preview scenarios on a map, without a simulator."""
    from codrive.pipeline.simulate.preview import preview

    preview(_params("plan", overrides), town, count, seed, out)
    print(f"See {out / 'plans.png'}")


@app.command()
def collect(overrides: Overrides = None) -> None:
    """Simulate into the shared storage at runtime.collection, for `dvc repro` to adopt. Run it again to resume."""
    from codrive.pipeline.runner.fingerprints import code_fingerprint
    from codrive.pipeline.simulate import collection

    collection.collect(_params("collect", overrides), code_fingerprint("simulate"))


@app.command()
def carla_check(overrides: Overrides = None) -> None:
    """Film one case on a real CARLA server, and check its synchronisation and geometry."""
    from codrive.pipeline.simulate.carla.check import check_carla

    check_carla(_params("carla-check", overrides))


@app.command()
def evaluate(
    clips: Path,
    out: NewFolder,
    videos: Annotated[Path | None, typer.Option(help="A folder of ID/a_left.mp4 and so on, or a set of clips.")] = None,
    camera_height: Annotated[float | None, typer.Option(help="Metres. Odometry then needs no depth network.")] = None,
    overrides: Overrides = None,
) -> None:
    """Score generated videos, or the recording itself."""
    from codrive.pipeline.cli.evaluate import evaluate_folder

    height = [] if camera_height is None else [f"evaluate.camera_height={camera_height}"]
    evaluate_folder(clips, videos, _params("evaluate", [*(overrides or []), *height]), out)


@app.command()
def export_cases(clips: Path, out: NewFolder) -> None:
    """Write each case's first frames, prompt, cameras and scene file, for another generator or for editing."""
    from codrive.pipeline.cli.evaluate import export_cases as export

    print(f"{export(clips, out)} cases in {out}")


@app.command()
def generate_cases(
    clips: Path,
    out: NewFolder,
    model: Path = Path("outputs/model"),
    checkpoint: Annotated[Path | None, typer.Option(help="A stage's denoiser, such as outputs/stages/stage3.")] = None,
    overrides: Overrides = None,
) -> None:
    """Generate any posed clips anew from their first frames, for `codrive evaluate`."""
    from codrive.pipeline.generate.cases import generate_folder

    generate_folder(clips, model, checkpoint, _params("generate-cases", overrides), out)
    print(f"Score them with --videos {out / 'codrive'}")


@app.command()
def sensitivity(clips: Path, out: NewFolder, overrides: Overrides = None) -> None:
    """How the consistency metrics respond to depth noise and to a moved vehicle (figure 5)."""
    from codrive.pipeline.evaluate import analyses

    analyses.sensitivity(clips, _params("sensitivity", overrides), out)
    print(f"See {out / 'sensitivity.png'}")


@app.command()
def agreement(out: NewFolder, overrides: Overrides = None) -> None:
    """Rank the workspace's methods again with the evaluators given by --set, and compare (table 6)."""
    from codrive.pipeline.evaluate import analyses

    analyses.agreement(_params("agreement", overrides), out)


@app.command()
def generate(
    scene: Path,
    out: NewFolder,
    model: Path = Path("outputs/model"),
    seed: Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="By default generate.seed.")] = None,
    overrides: Overrides = None,
) -> None:
    """Generate every camera of your own scene."""
    from codrive.pipeline.cli.generate import generate_scene

    generate_scene(scene, model, out, _params("generate", overrides), seed)
    print(f"See {out / 'preview.mp4'}")


@app.command()
def export_nuscenes(
    clips: Path,
    out: NewFolder,
    camera_height: Annotated[float, typer.Option(help="Metres above the road, for clips without mounts.")] = 1.65,
) -> None:
    """Write a generated scene, or any posed clips, in nuScenes' format, with 3D labels and COCO boxes."""
    from codrive.pipeline.scenes import nuscenes

    nuscenes.export_nuscenes(clips, out, camera_height)
    print(f"Open it with NuScenes(version='{nuscenes.VERSION}', dataroot='{out}')")


@app.command()
def estimate(
    gpu: Annotated[str, typer.Option(help="The card, such as 4090, a100 or h100.")] = "h100",
    gpu_memory: Annotated[float | None, typer.Option(min=1, help="GB, in place of the card's.")] = None,
    teraflops: Annotated[
        float | None, typer.Option(min=0.001, help="What it sustains, in place of the card's.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Tokens, epochs, memory, disk and GPU-hours for each phase of training."""
    from codrive.pipeline.train.cards import Card, card_named
    from codrive.pipeline.train.estimate import print_estimates

    card = card_named(gpu)
    print_estimates(_params("estimate", overrides), Card(gpu_memory or card.gigabytes, teraflops or card.teraflops))


@app.command()
def decide(stage: str, decision: Annotated[str, typer.Argument(help="keep, retrain or continue.")]) -> None:
    """Say what the next run does with a training stage's saved work, after an edit."""
    from codrive.pipeline.train.saved_run import SavedRun

    saved = SavedRun.of_stage(stage)
    saved.decide(decision, _params("decide", None))
    if decision == "retrain" and saved.outputs["model"].exists():
        print(f"DVC skips a stage whose inputs are unchanged, so run `{saved.forcing_command}`.")


@app.command()
def export(
    stage: str,
    out: NewFolder,
    step: Annotated[int | None, typer.Option(help="By default the latest checkpoint.")] = None,
    overrides: Overrides = None,
) -> None:
    """Write a whole model from a training stage, which may still be running."""
    from codrive.pipeline.cli.export import export_stage

    export_stage(stage, step, _params("export", overrides), out)
    print(f"Use it with --model {out}")


@app.command()
def clean(stages: Annotated[list[str] | None, typer.Argument(help="As they are listed, or `all`.")] = None) -> None:
    """List the stages' resume state and caches, or delete those named. Outputs stay."""
    from codrive.pipeline.cli.clean import clean_state

    clean_state(stages or [])


@app.command()
def doctor(
    train: Annotated[bool, typer.Option(help="Rehearse every phase of training instead.")] = False,
    overrides: Overrides = None,
) -> None:
    """Check that everything the parameters need is there, and say how to fix what is not."""
    if train:
        from codrive.pipeline.cli.rehearsal import rehearse

        rehearse(_params("doctor", overrides))
    else:
        from codrive.pipeline.cli.doctor import examine

        examine(_params("doctor", overrides))


@app.command()
def parameters() -> None:
    """List every parameter, with its type."""
    from codrive.pipeline.params.reference import reference

    print(reference())


@app.command()
def stage(name: str, item: Annotated[str, typer.Argument()] = "") -> None:
    """Run one stage of dvc.yaml. `dvc repro` calls this."""
    from codrive.pipeline.runner.stage import run_stage

    run_stage(name, item)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # OpenMP's threads spin while they wait for each other, which makes a step several times slower beside a busy core.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # Importing torch and diffusers makes a million objects, and full collections would pass over them again and again.
    gc.set_threshold(700, 10, 1000)
    with explained():
        app()
