# One 24 GB GPU, with adapters on Wan2.2-TI2V-5B. It needs neither CARLA nor a dataset; add yours under `sources`.
runtime: {training: {preview_every: 0}} # previews would keep the VAE on the card
clips: {frames: 61, height: 256, width: 448} # a token covers 32x32 pixels
model: {pretrained: Wan-AI/Wan2.2-TI2V-5B-Diffusers}
caption: {model: Qwen/Qwen3-VL-4B-Instruct}
train:
  recipe: {lora_rank: 32, shift: 5}
sampler: {steps: 30, guidance: 5}
evaluate:
  depth: {model: depth-anything/Depth-Anything-V2-Metric-Outdoor-Small-hf}
