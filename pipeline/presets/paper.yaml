# The paper's data and benchmark. Commands use these outside a workspace.
clips: {frames: 81, height: 384, width: 640, crf: 16}
simulate:
  pairs:
    cases: 15000
    towns: [Town01, Town02, Town03, Town04, Town05, Town06, Town07, Town10HD]
    simulator: carla
    truth_every: 0
  stand_in: {cases: 0}
  benchmark: {cases: 132, towns: [Town15], simulator: carla, truth_every: 0}
  cases_per_shard: 6
  rig: {ahead: 1.6} # above the bonnet: from the car's centre the cameras would film its roof
  planning:
    lane_changes: false
    background: {vehicles: 30, pedestrians: 20, near_share: 0.6, corridor: 4, min_visible: 1}
    filters: {min_distance: 8, leader_must_see: true}
caption:
  backend: vllm
  model: Qwen/Qwen3-VL-30B-A3B-Instruct
  prompt: >-
    These are frames from a car's front camera. In two or three sentences, describe the place, the road, the buildings
    and vegetation, the other road users, the weather and the light. Do not say how the car or the camera moves.
  frames: 4
  max_tokens: 160
  max_failed_share: 0.02
model: {reprojection: false}
cases: {frames: 61, simulated: 100, real: 100}
evaluate:
  depth: {kind: unidepth, model: lpiccinelli/unidepth-v2-vitl14}
  detector: {kind: transformers, model: PekingU/rtdetr_v2_r101vd}
  matcher: sift
  video_features: {kind: i3d, model: null}
