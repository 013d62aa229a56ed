"""Makes the encoders, or the small evaluator, from simulated training clips only.

Users' sources stay out of it, so that adding one leaves the other sources' latents valid.
"""

from diffusers import FlowMatchEulerDiscreteScheduler
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from codrive.models.codec import PatchCodec
from codrive.models.encoders import to_pixels
from codrive.models.pipeline import CoDrivePipeline
from codrive.pipeline import layout
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.devices import device_type, loading
from codrive.pipeline.fit.depth import examples_of, fit_network
from codrive.pipeline.params.root import SIMULATED, Params
from codrive.pipeline.progress import say
from codrive.pipeline.seeds import random_stream
from codrive.pipeline.stages import Context

CODEC_CLIPS = 48  # a linear codec gains nothing from more


def run(context: Context) -> None:
    params = context.params
    if context.item == "encoders":
        _fit_encoders(params)
    elif params.evaluate.uses_small:
        # A network of its own: one that both conditioned and scored the model would forgive its own mistakes.
        examples, settings = examples_of(_training_clips(params)), params.perception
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


def _fit_encoders(params: Params) -> None:
    settings, clips = params.encoders, _training_clips(params)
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
    depth = None
    if params.model.reprojection:
        depth = fit_network(
            examples_of(clips), settings.depth_channels, settings.depth_steps, False, device_type(params.runtime)
        )
    pipeline = CoDrivePipeline(codec, text_encoder, tokenizer, FlowMatchEulerDiscreteScheduler(), depth=depth)
    pipeline.save_pretrained(layout.ENCODERS)
    save_file({"text": pipeline.encode_text("")}, layout.EMPTY_PROMPT)
