# The small generator with the paper's conditioning: no reprojection, no boxes and no causal stage.
simulate:
  seed: 2
  pairs: {cases: 1536, towns: 64}
  stand_in: {cases: 144, towns: 6}
  benchmark: {cases: 60, towns: 10}
  long: {cases: 12, towns: 3}
cases: {simulated: 48}
encoders: {fit_clips: 600, depth_steps: 4000}
perception: {steps: 4000}
model:
  reprojection: false
  backbone: {blocks: 4, head_width: 48}
train:
  recipe: {box_weight: 20, motion_weight: 2}
  stage1: {tasks: &single [{sources: [pairs, stand_in, real], views: any}]}
  stage2: {steps: 200, batch: 8, learning_rate: 0.004, final_learning_rate: 0.004, motion_only: true, tasks: *single}
  stage3: # pairs come early, and a pair of single views costs a third of a pair of rigs
    steps: 1400
    batch: 4
    learning_rate: 0.004
    motion_only: true
    tasks:
      - &front_pair {sources: [pairs], vehicles: 2, views: center, weight: 3}
      - {sources: [pairs], vehicles: 2, views: any, weight: 2}
      - &pair {sources: [pairs], vehicles: 2}
  stage4: {steps: 800, batch: 3, learning_rate: 0.003, final_learning_rate: 0.001, tasks: [*front_pair, *pair]}
  stage5: {steps: 80, batch: 1, learning_rate: 0.001, final_learning_rate: 0, excerpt: 0}
  stage6: {steps: 0}
sampler: {steps: 1}
ablations:
  extended: # the first two train about as long
    extended:
      - &additions "model={reprojection: true, backbone: {head_channels: 32}}"
      - &two_steps sampler.steps=2
      - &recipe >-
        train={recipe: {box_weight: 8, motion_weight: 0},
        stage2: {steps: 1800, batch: 3, learning_rate: 0.003, final_learning_rate: 0.003, motion_only: false},
        stage3: {steps: 60, batch: 2, learning_rate: 0.003, motion_only: false},
        stage4: {steps: 60, batch: 2, learning_rate: 0.002, final_learning_rate: 0.002},
        stage5: {steps: 30, excerpt: 1, learning_rate: 0.002, final_learning_rate: 0.002}, stage6: {steps: 2880, free_steps: 40, realism: 1}}
    no_denoiser: [*additions, *two_steps, *recipe, model.backbone.blocks=0, train.stage6.steps=3840]
    paper: []
  second_seed:
    extended_seed1: [*additions, *two_steps, *recipe, train.recipe.seed=1, generate.seed=1]
    paper_seed1: [train.recipe.seed=1, generate.seed=1]
  four_vehicles: # the same model, which has only seen pairs
    extended_four:
      - *additions
      - *two_steps
      - *recipe
      - "simulate.benchmark={vehicles: 4, cases: 18, towns: 3}"
      - cases.simulated=12
