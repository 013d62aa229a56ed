"""Makes the encoders, or the small evaluator, from simulated training clips only.

Users' sources stay out of it, so that adding one leaves the other sources' latents valid.
"""

from diffusers import FlowMatchEulerDiscreteScheduler
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from codrive.models.codec import PatchCodec
from codrive.models.encoders import to_pixels
from codrive.models.pipeline import CoDrivePipeline
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.core import layout
from codrive.pipeline.core.progress import say
from codrive.pipeline.core.seeds import random_stream
from codrive.pipeline.fit.depth import examples_of, fit_network
from codrive.pipeline.model_io.backbone import find_backbone, import_backbone
from codrive.pipeline.model_io.loading import load_pipeline, loading
from codrive.pipeline.params.data import Encoders
from codrive.pipeline.params.root import SIMULATED, Params
from codrive.pipeline.runner.devices import device_type, on_model_worker
from codrive.pipeline.runner.stage import Context

CODEC_CLIPS = 48  # a linear codec gains nothing from more


def run(context: Context) -> None:
    params = context.params
    if context.item == "encoders":
        on_model_worker(params.runtime, lambda device: _fit_encoders(params, device))
    elif params.evaluate.uses_small:
        # A network of its own: one that both conditioned and scored the model would forgive its own mistakes.
        examples = examples_of(_training_clips(params))
        settings = params.perception
        fit_network(examples, settings.channels, settings.steps, True, device_type(params.runtime)).save_pretrained(
            layout.PERCEPTION
        )
    else:
        layout.PERCEPTION.mkdir(parents=True)
        (layout.PERCEPTION / "unused").touch()  # DVC warns of empty outputs


def _training_clips(params: Params) -> list[Clip]:
    folders = [layout.SIMULATED_CLIPS / source for source in SIMULATED]
    rows = [(folder, row) for folder in folders for row in read_manifest(folder).to_pylist()]
    return [
        read_clip(*rows[index]) for index in random_stream("fit").permutation(len(rows))[: params.encoders.fit_clips]
    ]


def _fit_encoders(params: Params, device: str) -> None:
    settings = params.encoders
    clips = [] if params.model.pretrained and not params.model.reprojection else _training_clips(params)
    if params.model.pretrained:
        say("Copying the backbone")
        import_backbone(find_backbone(params.model.pretrained), layout.ENCODERS)
        pipeline = load_pipeline(layout.ENCODERS, device)
    else:
        pipeline = _small_encoders(clips, settings)
        pipeline.save_pretrained(layout.ENCODERS)
    if params.model.reprojection:
        depth = fit_network(examples_of(clips), settings.depth_channels, settings.depth_steps, False, device)
        depth.save_pretrained(layout.ENCODERS / "depth")
        pipeline.register_modules(depth=depth)
        pipeline.register_to_config(boxes=params.model.boxes)
        pipeline.save_config(layout.ENCODERS)
    save_file({"text": pipeline.encode_text("").text.cpu()}, layout.EMPTY_PROMPT)


def _small_encoders(clips: list[Clip], settings: Encoders) -> CoDrivePipeline:
    with loading(settings.text_model):
        tokenizer = AutoTokenizer.from_pretrained(settings.text_model, model_max_length=settings.text_tokens)
        text_encoder = AutoModel.from_pretrained(settings.text_model, use_safetensors=True)
    say("Fitting the codec")
    codec = PatchCodec.fit(
        lambda: (to_pixels(clip.frames()).flatten(0, 1) for clip in clips[:CODEC_CLIPS]),
        settings.codec_channels,
        settings.codec_patch,
        settings.latent_scale,
    )
    return CoDrivePipeline(codec, text_encoder, tokenizer, FlowMatchEulerDiscreteScheduler())
