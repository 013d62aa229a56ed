"""Makes everything of the pipeline but the denoiser, from simulated training clips only.

Users' sources stay out of it, so that adding one leaves the other sources' latents valid.
"""

import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from codrive.models.codec import PatchCodec
from codrive.models.depth import DepthNet
from codrive.models.encoders import to_pixels
from codrive.models.pipeline import CoDrivePipeline
from codrive.pipeline import layout
from codrive.pipeline.clips.format import Clip
from codrive.pipeline.clips.shards import read_clip, read_manifest
from codrive.pipeline.devices import device_type, loading
from codrive.pipeline.fit.depth import fit_depth, shrunk
from codrive.pipeline.latents import clip_cameras
from codrive.pipeline.params.root import SIMULATED, Params
from codrive.pipeline.progress import say
from codrive.pipeline.seeds import random_stream
from codrive.pipeline.stages import Context

CODEC_CLIPS = 48  # a linear codec gains nothing from more


def run(context: Context) -> None:
    params, settings = context.params, context.params.encoders
    with loading(settings.text_model):
        tokenizer = AutoTokenizer.from_pretrained(settings.text_model, model_max_length=settings.text_tokens)
        text_encoder = AutoModel.from_pretrained(settings.text_model, use_safetensors=True)
    folders = [layout.SIMULATED_CLIPS / source for source in SIMULATED]
    rows = [(folder, row) for folder in folders for row in read_manifest(folder).to_pylist()]
    clips = [read_clip(*rows[index]) for index in random_stream("fit").permutation(len(rows))[: settings.fit_clips]]

    say("Fitting the codec")
    codec = PatchCodec.fit(
        lambda: (to_pixels(clip.frames()).flatten(0, 1) for clip in clips[:CODEC_CLIPS]),
        settings.codec_channels,
        settings.codec_patch,
        settings.latent_scale,
    )
    depth = _depth_network(clips, params) if params.model.reprojection else None
    pipeline = CoDrivePipeline(codec, text_encoder, tokenizer, FlowMatchEulerDiscreteScheduler(), depth=depth)
    pipeline.save_pretrained(layout.ENCODERS)
    save_file({"text": pipeline.encode_text("")}, layout.EMPTY_PROMPT)


def _depth_network(clips: list[Clip], params: Params) -> DepthNet:
    images, depths, intrinsics = [], [], []
    for clip in clips:
        assert clip.truth is not None
        images.append(shrunk(to_pixels(clip.frames()[:, :, clip.truth.frames]).movedim(3, 2).flatten(0, 2), "area"))
        depths.append(shrunk(torch.from_numpy(clip.truth.depth).flatten(0, 2)[:, None], "nearest-exact")[:, 0])
        intrinsics.append(clip_cameras(clip).intrinsics.flatten(0, 2).repeat_interleave(len(clip.truth.frames), dim=0))
    settings, device = params.encoders, device_type(params.runtime)
    return fit_depth(
        torch.cat(images),
        torch.cat(depths),
        torch.cat(intrinsics),
        settings.depth_channels,
        settings.depth_steps,
        device,
    )
