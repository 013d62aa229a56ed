runtime: {workers: 1}
clips: {frames: 9, height: 32, width: 48}
simulate:
  pairs: {cases: 6, towns: 1, truth_every: 8}
  stand_in: {cases: 2, towns: 1, truth_every: 8}
  benchmark: {cases: 3, towns: 1}
  long: {cases: 1, frames: 17}
  cases_per_shard: 3
cases: {frames: 9, simulated: 2}
perception: {channels: 4, steps: 10}
caption: {max_tokens: 12}
encoders: {depth_channels: 4, depth_steps: 10}
model:
  backbone: {blocks: 2, heads: 2, head_width: 16, head_channels: 4}
train:
  recipe: {warmup_steps: 1, validation_clips: 1}
  stage1: {steps: 6}
  stage2: {steps: 4}
  stage3: {steps: 3}
  stage4: {steps: 3}
  stage5: {steps: 8}
  stage6: {steps: 6, batch: 2, free_steps: 3, realism: 0.2}
sampler: {steps: 2, guidance: 1.5}
