# Every setting of the pipeline. Edit, then run `dvc repro`: only what the edit affects runs again.

runtime: # changing these reruns nothing
  workers: 0 # processes that simulate and ingest; 0 is one per core. Several run on Ray
  model_workers: 1 # processes that caption, encode, train and generate, with a GPU each on cuda
  device: auto # auto, cpu or cuda
  checkpoint_minutes: 5
  collection: # a path or URL that `codrive collect` fills; when set, `dvc repro` adopts its clips
  training:
    shard: 0 # workers across which the weights are split, with copies beyond that; 0 is all
    sequence: 0 # workers that share each sample; 0 is as few as leave no worker idle
    micro_batch: 0 # samples that a worker takes at once; 0 is its whole share of the batch
    recompute: false # activation checkpointing
    compile: false
    caption_bucket: 0 # fill captions up to a multiple of this many tokens, so that cuDNN plans fewer shapes; 0 is off
    loaders: 1 # threads that read ahead, for each worker
    data: # a URL that holds a copy of the workspace's data/, from which the workers then read
    keep_checkpoints: 2
    preview_every: 0 # steps between sample videos
    guard_hours: 1 # worker-hours of training that an edit may discard without asking
  carla:
    binary: # one of: the path of CarlaUE4.sh,
    image: # a container image, such as carlasim/carla:0.9.16,
    attach: [] # or running servers, as host:port
    environment: ~/.cache/codrive/carla # of the client; `codrive setup-carla` makes it
    servers: 1 # to launch
    gpus_per_server: 1
    first_port: 2000 # each server takes ten
    restart_every: 100 # cases
    timeout: 60 # seconds
    startup_timeout: 300
  vllm: # for `caption.backend: vllm`
    urls: [] # running servers, such as http://host:8000/v1; without any, each model worker starts its own
    environment: .codrive/vllm # `codrive setup-vllm` makes it
    arguments: [--max-model-len, 8192] # for the server
    gpus_per_server: 1
    first_port: 8100
    requests: 32 # in flight, for each worker
    timeout: 300 # seconds
    startup_timeout: 1800

# Datasets and your own video, as `name: {root: folder}`; see docs/datasets.md. For example:
#   sources:
#     nuscenes: {root: /data/nuscenes}
#     dashcam: {root: ~/videos/dashcam}
sources:

clips:
  frames: 17 # 4k+1, at 10 Hz
  height: 48
  width: 80
  crf: 10 # H.264 quality; lower is better

simulate:
  seed: 0
  # `towns` is how many to generate, a list of .xodr files, or with `simulator: carla` a list of its maps.
  # Exact depth and boxes are stored at every `truth_every`-th frame; 0 stores none.
  # `pairs` is for training, `stand_in` takes the place of real posed data, and `benchmark` is never trained on.
  # `variety` is the share of built-in towns with narrow streets, parked cars, hedges, shadows and varied cameras.
  pairs: {cases: 192, towns: 16, vehicles: 2, simulator: builtin, style: downtown, truth_every: 8, variety: 0.5}
  stand_in: {cases: 24, towns: 1, vehicles: 1, simulator: builtin, style: old_town, truth_every: 8, variety: 1}
  benchmark: {cases: 42, towns: 7, vehicles: 2, simulator: builtin, style: downtown, truth_every: 1}
  long: {cases: 4, towns: 1, vehicles: 2, simulator: builtin, style: downtown, truth_every: 0, frames: 61} # a longer benchmark
  cases_per_shard: 24
  rig: {field_of_view: 70, side_yaw: 55, pitch: -4, height: 1.65, side_offset: 0.35, ahead: 0, center_ahead: 0.3}
  planning:
    modes: [crossing, following, oncoming, turning, merging, parallel]
    min_speed: 0 # m/s
    max_speed: 14
    speed_jitter: 0.08 # share of the speed
    speed_changes: 0.4 # share of the drives that brake to a stop or pull away
    max_cornering: 6 # m/s²; a drive that takes a bend harder is left out
    lateral_jitter: 0.15 # metres
    lane_changes: true # the paper's routes never change lane
    background:
      vehicles: 6 # at most
      pedestrians: 0 # CARLA only
      near_share: 1 # placed within 50 m of the focal paths
      corridor: 3 # metres around those paths in which none starts
      min_visible: 0 # a case in which fewer are seen is rejected
    road_users: # not in the paper, and only in the built-in simulator
      coloured: 0.6 # share of the traffic that is not white, grey or black
      trucks: 0.12 # share of the traffic
      cut_ins: 0.5 # share of the cases in which a vehicle tries to cut in
      cyclists: 2 # at most
      pedestrians: 5 # at most
      crossing: 0.5 # share of those two that cross the road
    filters: # metres, and frames out of 81
      min_distance: 3 # the paper's 8 rejects a pass in the next lane
      max_distance: 34
      frames_within: [{metres: 30, frames: 24}, {metres: 22, frames: 10}]
      visible_distance: 42
      frames_seen_by_one: 24
      frames_seen_by_each: 8
      leader_must_see: false # the paper's true rejects following in one lane: no camera looks back

cases: # the benchmark, chosen from simulate.benchmark and from real multi-vehicle sources
  frames: 17
  simulated: 36
  real: 0
  real_sources: [] # names under `sources`; `real` in a training task then leaves them out
  train_on_the_rest: false # not in the paper: those sources' scenes outside the benchmark are trained on
  max_distance: 35 # metres, at the vehicles' closest
  min_shared_view: 0.05 # share of the nearby ground that one vehicle sees and the other sees too
  held_out: 12 # at most this many clips of your sources' test split are scored too, in a table of their own

caption: # for clips that have no description
  file: # a CSV with the columns name and caption; the back end describes only the clips that it leaves out
  backend: local # local, in the stage's own process; vllm; or none, which leaves those clips without a prompt
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  prompt: Describe the road, its surroundings and the weather in one short sentence.
  frames: 1
  max_tokens: 40 # doubled for each retry of an answer that was cut off
  max_failed_share: 0.5 # of the clips may be left without a caption

encoders:
  fit_clips: 400 # of each kind, simulated and real, that the codec and the small networks are fitted on
  codec: pixels # pixels, for the small generator; or linear, for a small copy of the paper's backbone
  codec_patch: 8 # pixels to a token's side
  codec_channels: 64 # of the linear codec
  latent_scale: 2 # beside noise of 1: what pixels in [-1, 1] are multiplied by, or the linear latents' root mean square
  depth_model: # for the reprojection: a metric Depth Anything model by hub name or folder; without one, a small one is fitted
  depth_channels: 16
  depth_steps: 1400
  text_model: sentence-transformers/all-MiniLM-L6-v2
  text_tokens: 48

cache: # latents that are computed once; all others are encoded during training
  clips: none # all, posed or none
  sizes: [] # as {height, width}; by default the clips' own

model:
  pretrained: # Wan2.2-TI2V-5B or HunyuanVideo-1.5 in diffusers' layout, by hub name or folder; it replaces `backbone` and the encoders
  start: # a trained model to go on from, with all its parts; `codrive init --from` sets it
  backbone: {blocks: 2, heads: 2, head_width: 32, mlp_ratio: 2, head_channels: 24} # of a small model
  attention: interleaved # interleaved, local or global
  global_every: 2
  geometry: shared # the camera branch's frame: shared, per_vehicle or none
  translation_scale: 10 # metres per unit in the camera branch
  camera_pool: 1 # not in the paper: the camera branch's keys are means of squares of this many tokens a side
  rope_width: wide # wide or per_view
  reach: # not in the paper: vehicles attend only to those that see the same ground within this many metres
  # Not in the paper: also condition on all first frames, reprojected into each commanded camera.
  # Turn it off to ablate attention or geometry, since it carries both cameras and the other vehicle's frames.
  reprojection: true
  boxes: true # not in the paper: the reprojection shows the other vehicles, as boxes that move with their cameras
  actors: true # not in the paper: it also shows road users without cameras
  reprojection_sources: 3 # remembered frames that each reprojected image is made from

train:
  recipe:
    seed: 0
    optimizer: muon
    weight_decay: 0.01
    warmup_steps: 15
    clip_norm: 1
    caption_dropout: 0.1
    max_still_share: 0.1 # of each source's clips may show a vehicle that stands still
    shift: 7 # of the noise levels, toward noise
    precision: auto # auto is bf16 on a GPU; trained weights are always kept in fp32
    lora_rank: 0 # 0 trains all weights
    ema: 0 # decay of the average of the weights that a stage hands on; 0 is off
    validate_every: 200 # steps; 0 is never
    validation_clips: 4
    # Aids that are not in the paper:
    loss: clean # on the velocity, as in the paper, or on the clean latents
    box_weight: 8 # extra weight on what lies in a road user's box
    motion_weight: 0 # of the loss on how the street and the other vehicle have moved; not used with reprojection
    perceptual: timm/resnet18.a1_in1k # with the pixel codec, a ResNet-18 whose features the loss compares; or none
    random_start: true # a sample may begin at any frame of its clip
    actor_dropout: 0.1 # share of samples without actors; 3 times as many lack their colours, 4 times the parked ones
  # A task's sources are `pairs`, `stand_in`, names under `sources`, or `real` for all of those names.
  # `excerpt` is how many latent frames, drawn at random, a sample holds beside its first; 0 is all.
  # A stage with `motion_only: true` learns the loss of `motion_weight` alone, and makes no pictures.
  stage1: # one view, no cameras
    steps: 20
    batch: 4
    learning_rate: 0.004
    final_learning_rate: 0.004
    cameras: false
    excerpt: 1
    tasks: [{sources: [pairs, real], views: any}]
  stage2: # one view
    steps: 1400
    batch: 2
    learning_rate: 0.003
    final_learning_rate: 0.002
    cameras: true
    excerpt: 1
    tasks: [{sources: [pairs, real], views: any}]
  stage3: # one vehicle's three views
    steps: 30
    batch: 2
    learning_rate: 0.002
    final_learning_rate: 0.002
    cameras: true
    excerpt: 1
    tasks: [{sources: [pairs, real]}]
  stage4: # two vehicles
    steps: 30
    batch: 2
    learning_rate: 0.002
    final_learning_rate: 0.0015
    cameras: true
    excerpt: 1
    tasks: [{sources: [pairs], vehicles: 2}]
  stage5: # an even mix of simulated pairs and real single vehicles; 0 steps skips a stage
    steps: 20
    batch: 2
    learning_rate: 0.0015
    final_learning_rate: 0.0015
    cameras: true
    excerpt: 1
    tasks: [{sources: [pairs], vehicles: 2}, {sources: [real], fallback: [stand_in]}]
  stage6: # not in the paper: makes the model causal, so that it goes on from its own frames
    steps: 320
    batch: 4
    learning_rate: 0.0015
    final_learning_rate: 0
    free_steps: 8 # with the pixel codec and `perceptual`, the model drives on by itself for up to this many trained steps
    realism: 0 # on those drives, the weight of looking like a street; it needs thousands of steps, or leaves a grid
    own_steps: 3 # without them, at most this many steps on its own output come before the trained one
    tasks: [{sources: [pairs, stand_in, real], views: any}]

sampler: # saved with the model as its defaults
  steps: 2
  solver: euler # multistep is of second order at the same cost, and so needs fewer steps
  guidance: 1 # 1 is off
  guide_every: 1 # steps between passes with the empty prompt; those between reuse its effect
  shift: 3

generate:
  seed: 0
  loss_times: 1 # noise levels per case behind pose_loss_ratio

# Other generators, run view by view from the same first frames and prompts. For example:
#   baselines:
#     wan: {model: Wan-AI/Wan2.2-I2V-A14B-Diffusers, height: 480, width: 832, rate: 16}
baselines:

perception: {channels: 16, steps: 1800} # the `small` evaluator, fitted on the training towns

evaluate:
  depth: {kind: small} # small, exact, unidepth, video_depth_anything or transformers, the last three with a `model`
  detector: {kind: small} # small, exact, or transformers with a `model`
  tracker: bytetrack # bytetrack or botsort
  matcher: flow # flow, or DrivingGen's sift
  camera_height: # in metres; when given, odometry takes its scale from the road and not from depth
  vehicle_box: road # a camera vehicle's box stands on the road; the paper's is centred on its cameras
  video_features: {kind: dinov2, model: facebook/dinov2-small} # i3d gives FVD; dinov2 gives FDD
  image_features: # inception gives FID; dinov2 gives FDD_image

ablations: # for `codrive ablate`: each set is a table, and its variants are compared with the first
  components: # table 2
    paper: [model.reprojection=false]
    all_local: [model.reprojection=false, model.attention=local]
    all_global: [model.reprojection=false, model.attention=global]
    frame_per_vehicle: [model.reprojection=false, model.geometry=per_vehicle]
    no_geometry: [model.reprojection=false, model.geometry=none]
  mixing: # table 3; without real cases, the second visual style stands in
    mixed: [model.reprojection=false, simulate.benchmark.style=old_town]
    no_mixed_tuning: [model.reprojection=false, simulate.benchmark.style=old_town, train.stage5.steps=0]
    simulation_only:
      - model.reprojection=false
      - simulate.benchmark.style=old_town
      - "train.stage5.tasks=[{sources: [pairs], vehicles: 2}]"
