"""The frozen models around the denoiser: fitted for a small model, or taken from a backbone or a trained model."""

import json
import shutil
from pathlib import Path
from typing import Any

from diffusers import FlowMatchEulerDiscreteScheduler
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForDepthEstimation, AutoTokenizer

from codrive.models.codec import PatchCodec, PixelCodec
from codrive.models.depth import DepthNet
from codrive.models.encoders import to_pixels
from codrive.models.pipeline import CoDrivePipeline
from codrive.pipeline.core import layout
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.core.progress import say
from codrive.pipeline.fit.depth import simulated_training_clips
from codrive.pipeline.fit.reprojection_depth import fit_reprojection_depth, real_training_clips
from codrive.pipeline.model_io.backbone import find_backbone, import_backbone
from codrive.pipeline.model_io.loading import load_pipeline, loading
from codrive.pipeline.model_io.trained import read_model_index
from codrive.pipeline.params.data import Encoders
from codrive.pipeline.params.root import Params

CODEC_CLIPS = 48  # a linear codec gains nothing from more
WEIGHTS = "model.safetensors"


def fit_encoders(params: Params, device: str) -> None:
    model = params.model
    if model.start:
        _import_model(model.start)
    elif model.pretrained:
        say("Copying the backbone")
        import_backbone(find_backbone(model.pretrained), layout.ENCODERS)
    else:
        _small_encoders(params.encoders).save_pretrained(layout.ENCODERS)
    pipeline = load_pipeline(layout.ENCODERS, device)
    if model.reprojection:
        if pipeline.depth is None and params.encoders.depth_model:
            depth = _metric_depth_model(params.encoders.depth_model)
        elif pipeline.depth is None or isinstance(pipeline.depth, DepthNet):
            depth = fit_reprojection_depth(pipeline.depth, params.encoders, device)
        else:
            depth = pipeline.depth
        depth.save_pretrained(layout.ENCODERS / "depth")
        pipeline.register_modules(depth=depth)
        pipeline.register_to_config(
            boxes=model.boxes, actors=model.actors, reprojection_sources=model.reprojection_sources
        )
        pipeline.save_config(layout.ENCODERS)
    save_file({"text": pipeline.encode_text("").text.cpu()}, layout.EMPTY_PROMPT)
    if params.train.recipe.perceptual and isinstance(pipeline.vae, PixelCodec):
        _import_perceptual(params.train.recipe.perceptual)


def _metric_depth_model(name: str) -> Any:
    with loading(name):
        model = AutoModelForDepthEstimation.from_pretrained(Path(name).expanduser().as_posix(), use_safetensors=True)
    if getattr(model.config, "depth_estimation_type", None) != "metric":
        raise UserError(f"encoders.depth_model is {name}, which is not a Depth Anything model that gives metres.")
    return model


def _import_model(model: Path) -> None:
    """Copies, because DVC makes its outputs read-only, and through a link that would reach the user's files."""
    index = read_model_index(model)
    for part in (path for path in model.iterdir() if path.is_dir()):
        name = layout.BACKBONE.name if part.name == "transformer" else part.name
        shutil.copytree(part, layout.ENCODERS / name, copy_function=shutil.copyfile)
    (layout.ENCODERS / "model_index.json").write_text(json.dumps(index | {"transformer": [None, None]}, indent=2))


def _import_perceptual(name: str) -> None:
    """Only the layers that the loss reads. Kept with the encoders, they reach every worker."""
    folder = Path(name).expanduser()
    with loading(name):
        weights = load_file(folder / WEIGHTS if folder.is_dir() else hf_hub_download(name, WEIGHTS))
    early = {key: value for key, value in weights.items() if key.startswith(("conv1.", "bn1.", "layer1.", "layer2."))}
    save_file(early, layout.PERCEPTUAL)


def _small_encoders(settings: Encoders) -> CoDrivePipeline:
    with loading(settings.text_model):
        tokenizer = AutoTokenizer.from_pretrained(settings.text_model, model_max_length=settings.text_tokens)
        text_encoder = AutoModel.from_pretrained(settings.text_model, use_safetensors=True)
    codec = PixelCodec(scaling_factor=settings.latent_scale) if settings.codec == "pixels" else _linear_codec(settings)
    return CoDrivePipeline(codec, text_encoder, tokenizer, FlowMatchEulerDiscreteScheduler())


def _linear_codec(settings: Encoders) -> PatchCodec:
    say("Fitting the codec")
    count = min(CODEC_CLIPS, settings.fit_clips)
    clips = simulated_training_clips(count) + real_training_clips(count)
    codec: PatchCodec = PatchCodec.fit(
        lambda: (to_pixels(clip.frames()).flatten(0, 1) for clip in clips),
        settings.codec_channels,
        settings.codec_patch,
        settings.latent_scale,
    )
    return codec
