# What `codrive init --from` starts from for a small model: real video, with enough simulation not to forget it.
simulate:
  pairs: {cases: 96, towns: 8}
  stand_in: {cases: 0}
  benchmark: {cases: 14}
  long: {cases: 0}
cases: {simulated: 12}
encoders: {depth_steps: 700}
train:
  stage1: {steps: 0}
  stage2: {steps: 0}
  stage3: {steps: 0}
  stage4: {steps: 0}
  stage5:
    steps: 500
    batch: 2
    learning_rate: 0.002
    final_learning_rate: 0.001
    tasks: &mix [{sources: [real], fallback: [pairs], views: any, weight: 2}, {sources: [pairs], views: any}]
  stage6: {steps: 160, learning_rate: 0.001, free_steps: 0, tasks: *mix} # so few steps with a critic leave a grid
