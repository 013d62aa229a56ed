"""Where stages meet, relative to the workspace. dvc.yaml names the same paths."""

from pathlib import Path

STATE = Path(".codrive/state")
FINGERPRINTS = Path(".codrive/fingerprints")
DATA = Path("data")
SIMULATED_CLIPS = Path("data/clips/simulated")
REAL_CLIPS = Path("data/clips/real")
BENCHMARK = Path("data/benchmark")
HELD_OUT = Path("data/held_out")  # the scored part of the sources' test split
CAPTIONS = Path("data/captions.parquet")
LATENTS = Path("data/latents")
SELECTIONS = Path("data/selections")
ENCODERS = Path("outputs/encoders")
EMPTY_PROMPT = ENCODERS / "empty_prompt.safetensors"
BACKBONE = ENCODERS / "backbone"  # the pretrained transformer
PERCEPTUAL = ENCODERS / "perceptual.safetensors"
CHECKPOINTS = Path("outputs/stages")
LOGS = Path("outputs/logs")
MODEL = Path("outputs/model")
GENERATED = Path("outputs/generated")
BASELINES = Path("outputs/baselines")
PERCEPTION = Path("outputs/perception")
SCORES = Path("outputs/scores")
ADAPTERS = "adapters.json"  # in a stage's folder that holds only LoRA's weights
TRAINED_WITH = "encoders.json"  # beside a stage's denoiser
METHOD = "method.json"  # beside a generator's clips
REPORTS = Path("reports")
LIVE = REPORTS / "live"  # what differs from run to run, such as speed, and so is no stage's output
PREVIEW = REPORTS / "assets/preview.jpg"
METRICS = REPORTS / "metrics.json"
