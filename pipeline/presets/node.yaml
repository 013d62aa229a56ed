# Eight 80 GB GPUs for about three days, at half the paper's resolution.
runtime: {model_workers: 8, carla: {servers: 8}, training: {preview_every: 1000}}
clips: {frames: 61, height: 192, width: 320}
sources: {opendv: null, pandaset: null, openmars: null}
simulate:
  pairs: {cases: 6000}
cases: {real: 0, real_sources: []}
cache: {sizes: []}
train:
  stage1: {steps: 4000, batch: 32, shapes: []}
  stage2: {steps: 15000, batch: 32, shapes: [], then: null}
  stage3: {steps: 12000, shapes: [], then: null}
  stage4: {steps: 10000, shapes: []}
  stage5: {steps: 5000, shapes: []}
ablations: {mixing: {}} # it needs real cases
