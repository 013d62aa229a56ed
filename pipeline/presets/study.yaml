simulate:
  pairs: {cases: 1440, towns: 60}
  stand_in: {cases: 192, towns: 8}
  benchmark: {cases: 60, towns: 10}
cases: {simulated: 48}
model: {reprojection: false}
train:
  stage1: {steps: 500}
  stage2: {steps: 6000}
  stage3: {steps: 2400}
  stage4: {steps: 1500}
  stage5: {steps: 500}
generate: {loss_times: 4}
