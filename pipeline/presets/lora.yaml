# One 80 GB GPU, with adapters. It needs neither CARLA nor a dataset; add yours under `sources`.
runtime: {model_workers: 1, checkpoint_minutes: 15, training: {shard: 0, preview_every: 500}}
clips: {frames: 61, height: 192, width: 320}
sources:
simulate:
  pairs: {cases: 1500, towns: 60, simulator: builtin}
  stand_in: {cases: 300, towns: 12, truth_every: 0}
  benchmark: {cases: 60, towns: 10, simulator: builtin}
  cases_per_shard: 12
  rig: {ahead: 0}
  planning:
    background: {vehicles: 6, pedestrians: 0, near_share: 1, min_visible: 0}
cases: {simulated: 48, real: 0, real_sources: []}
caption: {backend: local, model: Qwen/Qwen3-VL-8B-Instruct}
cache: {clips: all, sizes: []}
train:
  recipe: {lora_rank: 64, warmup_steps: 50, validation_clips: 8}
  stage1: {steps: 300, batch: 4, learning_rate: 1.0e-4, final_learning_rate: 1.0e-4, shapes: []}
  stage2: {steps: 4000, batch: 4, learning_rate: 1.0e-4, final_learning_rate: 1.0e-4, shapes: [], then: null}
  stage3: {steps: 2000, batch: 2, learning_rate: 1.0e-4, final_learning_rate: 1.0e-4, shapes: [], then: null}
  stage4: {steps: 2000, batch: 2, learning_rate: 1.0e-4, final_learning_rate: 5.0e-5, shapes: []}
  stage5:
    steps: 500
    batch: 2
    learning_rate: 5.0e-5
    final_learning_rate: 0
    shapes: []
    tasks: [{sources: [pairs], vehicles: 2}, {sources: [real], fallback: [stand_in], min_views: 3}]
evaluate:
  depth: {kind: transformers, model: depth-anything/Depth-Anything-V2-Metric-Outdoor-Large-hf}
ablations: {mixing: {}} # it needs real cases
