# The paper's data, recipe (appendix A.3) and benchmark. Commands use these sizes outside a workspace.
runtime:
  model_workers: 64
  device: cuda
  checkpoint_minutes: 30
  training: {shard: 8, micro_batch: 1, recompute: true, loaders: 4, preview_every: 2000}
sources:
  opendv: {root: datasets/opendv, stride: 72}
  nuscenes: {root: datasets/nuscenes, stride: 12}
  waymo: {root: datasets/waymo, stride: 12}
  pandaset: {root: datasets/pandaset}
  openmars: {root: datasets/openmars, stride: 40}
clips: {frames: 81, height: 384, width: 640, crf: 16}
simulate:
  pairs:
    cases: 15000
    towns: [Town01, Town02, Town03, Town04, Town05, Town06, Town07, Town10HD]
    simulator: carla
    truth_every: 0
    variety: 0
  stand_in: {cases: 0, variety: 0}
  benchmark: {cases: 132, towns: [Town15], simulator: carla, truth_every: 0}
  long: null
  cases_per_shard: 6
  rig: {ahead: 1.6} # above the bonnet: from the car's centre the cameras would film its roof
  planning:
    min_speed: 4.8
    max_speed: 8.8
    speed_changes: 0
    max_cornering: null
    lane_changes: false
    road_users: null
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
encoders: {depth_model: depth-anything/Depth-Anything-V2-Metric-Outdoor-Small-hf} # if model.reprojection is turned on
cache: {clips: posed, sizes: [{height: 192, width: 320}, {height: 384, width: 640}]}
model: {pretrained: hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_i2v, translation_scale: 40, reprojection: false, boxes: false, actors: false}
train:
  recipe:
    warmup_steps: 200
    validate_every: 500
    validation_clips: 64
    shift: 3
    loss: velocity
    box_weight: 0
    perceptual:
    random_start: false
    actor_dropout: 0
  stage6: {steps: 0, learning_rate: 1.0e-5, free_steps: 0}
  stage1:
    excerpt: 0
    steps: 15000
    batch: 64
    learning_rate: 1.0e-5
    final_learning_rate: 1.0e-5
    shapes:
      - {frames: 61, height: 192, width: 320}
      - {frames: 81, height: 192, width: 320}
      - {frames: 61, height: 288, width: 480}
      - {frames: 81, height: 288, width: 480}
      - {frames: 61, height: 384, width: 640}
      - {frames: 81, height: 384, width: 640}
    tasks: [{sources: [pairs, real], views: center}]
  stage2:
    excerpt: 0
    steps: 15000
    batch: 32
    learning_rate: 1.0e-5
    final_learning_rate: 1.0e-5
    shapes: [{frames: 61, height: 192, width: 320}]
    then: {steps: 15000, batch: 16, learning_rate: 1.0e-5, final_learning_rate: 1.0e-5, shapes: [{frames: 61, height: 384, width: 640}]}
    tasks: [{sources: [pairs, real], views: center, min_views: 3}]
  stage3:
    excerpt: 0
    steps: 15000
    batch: 16
    learning_rate: 1.0e-5
    final_learning_rate: 1.0e-5
    shapes: [{frames: 61, height: 192, width: 320}]
    then: {steps: 15000, batch: 16, learning_rate: 1.0e-5, final_learning_rate: 1.0e-5, shapes: [{frames: 61, height: 384, width: 640}]}
    tasks: [{sources: [pairs, real], min_views: 3}]
  stage4:
    excerpt: 0
    steps: 10000
    batch: 16
    learning_rate: 3.0e-5
    final_learning_rate: 3.0e-5
    shapes: [{frames: 61, height: 192, width: 320}]
  stage5:
    excerpt: 0
    steps: 5000
    batch: 16
    learning_rate: 1.0e-5
    final_learning_rate: 1.0e-5
    shapes: [{frames: 61, height: 384, width: 640}]
    tasks: [{sources: [pairs], vehicles: 2}, {sources: [real], min_views: 3}]
sampler: {steps: 50, guidance: 6, shift: 5}
generate: {loss_times: 2}
cases: {frames: 61, simulated: 100, real: 100, real_sources: [openmars], held_out: 0}
evaluate:
  depth: {kind: unidepth, model: lpiccinelli/unidepth-v2-vitl14}
  detector: {kind: transformers, model: PekingU/rtdetr_v2_r101vd}
  matcher: sift
  vehicle_box: cameras
  video_features: {kind: i3d, model: null}
ablations:
  mixing:
    mixed: [cases.simulated=0]
    no_mixed_tuning: [cases.simulated=0, train.stage5.steps=0]
    simulation_only: [cases.simulated=0, "train.stage5.tasks=[{sources: [pairs], vehicles: 2}]"]
