# The small generator with the paper's conditioning: no reprojection, no boxes and no causal stage.
simulate:
  seed: 2
  pairs: {cases: 1920, towns: 80}
  stand_in: {cases: 144, towns: 6}
  benchmark: {cases: 60, towns: 10}
cases: {simulated: 48}
encoders: {fit_clips: 600, depth_steps: 4000}
perception: {steps: 4000}
model:
  reprojection: false
  backbone: {blocks: 4, head_width: 48}
train:
  stage1: {steps: 50, tasks: &single [{sources: [pairs, stand_in, real], views: any}]}
  stage2: {steps: 800, batch: 4, tasks: *single}
  stage3: {steps: 100, tasks: [{sources: [pairs, stand_in, real]}]}
  stage4: # a pair of front views costs a third of a pair of rigs
    steps: 1200
    batch: 4
    learning_rate: 0.003
    final_learning_rate: 0.0005
    tasks: [{sources: [pairs], vehicles: 2, views: center, weight: 3}, {sources: [pairs], vehicles: 2}]
  stage5: {steps: 60, batch: 1, learning_rate: 0.0005, final_learning_rate: 0, excerpt: 0}
  stage6: {steps: 0}
sampler: {steps: 4}
ablations:
  extended: # all three train about as long
    extended:
      - model.reprojection=true
      - &additions >-
        train={stage2: {steps: 3000}, stage3: {steps: 200}, stage4: {steps: 150, final_learning_rate: 0.002},
        stage5: {steps: 60, excerpt: 1, learning_rate: 0.002, final_learning_rate: 0.002}, stage6: {steps: 1200}}
    no_denoiser: [model.reprojection=true, *additions, model.backbone.blocks=0, train.stage2.steps=3800]
    paper: []
  second_seed:
    extended_seed1: [model.reprojection=true, *additions, train.recipe.seed=1, generate.seed=1]
    paper_seed1: [train.recipe.seed=1, generate.seed=1]
  four_vehicles: # the same model, which has only seen pairs
    extended_four:
      - model.reprojection=true
      - *additions
      - "simulate.benchmark={vehicles: 4, cases: 18, towns: 3}"
      - cases.simulated=12
