simulate:
  seed: 2
  pairs: {cases: 960, towns: 40}
  stand_in: {cases: 144, towns: 6}
  benchmark: {cases: 60, towns: 10}
cases: {simulated: 48}
encoders: {fit_clips: 600}
perception: {steps: 6000}
model: {reprojection: false}
painter: {steps: 3200, clips: 220}
train:
  stage1: {steps: 200, tasks: [{sources: [pairs, stand_in, real], views: any}]}
  stage2: {steps: 2600, tasks: [{sources: [pairs, stand_in, real], views: any}]}
  stage3: {steps: 700, tasks: [{sources: [pairs, stand_in, real]}]}
  stage4: {steps: 500}
  stage5: {steps: 240}
ablations: # counting the depth network, the reprojecting and the painter, `extended` trains as long as `paper`
  extended:
    extended:
      - model.reprojection=true
      - encoders.depth_steps=4000
      - &shorter "train={stage1: {steps: 100}, stage2: {steps: 800}, stage3: {steps: 250}, stage4: {steps: 200}, stage5: {steps: 100}}"
    paper: []
  second_seed:
    extended_seed1: [model.reprojection=true, encoders.depth_steps=4000, *shorter, train.recipe.seed=1, generate.seed=1]
    paper_seed1: [train.recipe.seed=1, generate.seed=1]
  four_vehicles: # the same model, which has only seen pairs
    extended_four:
      - model.reprojection=true
      - encoders.depth_steps=4000
      - *shorter
      - "simulate.benchmark={vehicles: 4, cases: 18, towns: 3}"
      - cases.simulated=12
