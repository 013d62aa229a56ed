"""Checkpoint folders with the pretrained backbones' layouts and classes, small and randomly initialised."""

import string

import diffusers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests.models.builders import CHANNELS, stock_model, stock_wan

CHAT = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content[:130] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def small_vae():
    torch.manual_seed(0)
    return diffusers.AutoencoderKLHunyuanVideo15(
        latent_channels=CHANNELS, block_out_channels=(4, 8, 8, 8, 8), layers_per_block=1
    ).eval()


def write_wan_checkpoint(folder):
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.punctuation]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    transformer = stock_wan(num_layers=2, text_dim=24)
    umt5 = transformers.UMT5Config(vocab_size=len(pieces), d_model=24, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    vae = diffusers.AutoencoderKLWan(
        base_dim=4,
        z_dim=CHANNELS,
        num_res_blocks=1,
        latents_mean=[0.1, -0.2, 0.3, 0.0],
        latents_std=[0.5, 1.5, 0.8, 1.2],
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
        scale_factor_spatial=16,
    )
    diffusers.WanImageToVideoPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.UMT5EncoderModel(umt5),
        vae=vae,
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=5.0
        ),
        transformer=transformer,
        expand_timesteps=True,
    ).save_pretrained(folder, max_shard_size="200KB")
    index = folder / "model_index.json"  # the published checkpoint names the text-to-video pipeline
    index.write_text(index.read_text().replace("WanImageToVideoPipeline", "WanPipeline"))
    return folder


def write_checkpoint(folder):
    vocabulary = {token: index for index, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[], chat_template=CHAT)
    transformer = stock_model(num_layers=2, text_embed_dim=24, image_embed_dim=8, target_size=32)
    sizes = {"intermediate_size": 16, "num_attention_heads": 2}
    rope = {"rope_type": "default", "mrope_section": [2, 2, 2], "rope_theta": 1e6}
    qwen = transformers.Qwen2_5_VLTextConfig(
        vocab_size=300,
        hidden_size=24,
        num_hidden_layers=4,
        num_key_value_heads=1,
        rope_parameters=rope,
        bos_token_id=None,
        eos_token_id=None,
        **sizes,
    )
    byt5 = transformers.T5Config(vocab_size=384, d_model=6, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    siglip = transformers.SiglipVisionConfig(hidden_size=8, num_hidden_layers=1, image_size=28, patch_size=14, **sizes)
    diffusers.HunyuanVideo15ImageToVideoPipeline(
        text_encoder=transformers.Qwen2_5_VLTextModel(qwen),
        tokenizer=tokenizer,
        transformer=transformer,
        vae=small_vae(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=5.0),
        text_encoder_2=transformers.T5EncoderModel(byt5),
        tokenizer_2=transformers.ByT5Tokenizer(),
        guider=diffusers.ClassifierFreeGuidance(guidance_scale=6.0),
        image_encoder=transformers.SiglipVisionModel(siglip),
        feature_extractor=transformers.SiglipImageProcessor(size={"height": 28, "width": 28}),
    ).save_pretrained(folder, max_shard_size="200KB")
    return folder
