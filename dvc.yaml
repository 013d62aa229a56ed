# The pipeline's graph. A stage's `params` are all the keys that decide its result.
# A manifest holds its shards' hashes, so depending on it spares DVC a walk over thousands of files.
# Under Prefect, stages that name the same `resource` take turns, and others run side by side.
stages:
  fingerprint:
    desc: Notices changed code, local models and raw data. It is the only stage that runs every time.
    cmd: codrive stage fingerprint
    always_changed: true
    outs:
      - .codrive/fingerprints: {cache: false}

  simulate:
    cmd: codrive stage simulate
    meta: {resource: workers}
    deps: [.codrive/fingerprints/simulate, .codrive/fingerprints/maps]
    params: [clips, simulate]
    outs: [data/clips/simulated/pairs, data/clips/simulated/stand_in, data/clips/simulated/benchmark, data/clips/simulated/long]

  ingest:
    cmd: codrive stage ingest
    meta: {resource: workers}
    deps: [.codrive/fingerprints/ingest, .codrive/fingerprints/sources]
    params: [clips, sources]
    outs: [data/clips/real]

  data_report:
    cmd: codrive stage report data
    deps: [.codrive/fingerprints/report, data/clips/real/manifest.parquet, data/clips/real/findings.jsonl]
    outs: [reports/data.html]

  caption:
    cmd: codrive stage caption
    meta: {resource: models}
    deps: [.codrive/fingerprints/caption, data/clips/real/manifest.parquet]
    params: [caption]
    outs: [data/captions.parquet]

  cases:
    cmd: codrive stage cases
    deps:
      - .codrive/fingerprints/cases
      - data/clips/simulated/benchmark/manifest.parquet
      - data/clips/real/manifest.parquet
      - data/captions.parquet
    params: [cases, clips.crf]
    outs: [data/benchmark, data/held_out]

  perception:
    cmd: codrive stage perception
    meta: {resource: models}
    deps:
      - .codrive/fingerprints/perception
      - data/clips/simulated/pairs/manifest.parquet
      - data/clips/simulated/stand_in/manifest.parquet
    params: [perception, encoders.fit_clips, evaluate.depth.kind, evaluate.detector.kind]
    outs: [outputs/perception]

  fit:
    cmd: codrive stage fit encoders
    meta: {resource: models}
    deps:
      - .codrive/fingerprints/fit
      - data/clips/simulated/pairs/manifest.parquet
      - data/clips/simulated/stand_in/manifest.parquet
      - data/clips/real/manifest.parquet
    params:
      - encoders
      - model.pretrained
      - model.start
      - model.reprojection
      - model.boxes
      - model.actors
      - model.reprojection_sources
      - train.recipe.perceptual
    outs: [outputs/encoders]

  encode_simulated:
    cmd: codrive stage encode simulated
    meta: {resource: models}
    deps:
      - .codrive/fingerprints/encode
      - outputs/encoders
      - data/clips/simulated/pairs/manifest.parquet
      - data/clips/simulated/stand_in/manifest.parquet
    params: [cache]
    outs: [data/latents/simulated]

  encode_real:
    cmd: codrive stage encode real
    meta: {resource: models}
    deps: [.codrive/fingerprints/encode, outputs/encoders, data/clips/real/manifest.parquet, data/captions.parquet]
    params: [cache]
    outs: [data/latents/real]

  select:
    cmd: codrive stage select
    deps:
      - .codrive/fingerprints/select
      - data/clips/simulated/pairs/manifest.parquet
      - data/clips/simulated/stand_in/manifest.parquet
      - data/clips/real/manifest.parquet
      - data/captions.parquet
      - data/latents/simulated/manifest.parquet
      - data/latents/real/manifest.parquet
      - data/benchmark
    params:
      - model
      - sources
      - encoders.codec
      - encoders.latent_scale
      - cases.real_sources
      - cases.train_on_the_rest
      - train.recipe.max_still_share
      - train.recipe.perceptual
      - train.recipe.validation_clips
      - train.stage1
      - train.stage2
      - train.stage3
      - train.stage4
      - train.stage5
      - train.stage6
    outs: [data/selections]

  train:
    foreach:
      stage1: {start: outputs/encoders}
      stage2: {start: outputs/stages/stage1}
      stage3: {start: outputs/stages/stage2}
      stage4: {start: outputs/stages/stage3}
      stage5: {start: outputs/stages/stage4}
      stage6: {start: outputs/stages/stage5}
    do:
      cmd: codrive stage train ${key}
      meta: {resource: models}
      deps: [.codrive/fingerprints/train, ".codrive/fingerprints/start-${key}", "data/selections/${key}.parquet", "data/selections/${key}.json", "${item.start}"]
      params: [train.recipe, "train.${key}"]
      outs: ["outputs/stages/${key}", "outputs/logs/${key}"]

  export:
    cmd: codrive stage export
    deps: [.codrive/fingerprints/export, outputs/encoders, outputs/stages/stage6]
    params: [sampler, clips.frames, clips.height, clips.width]
    outs: [outputs/model]

  generate:
    cmd: codrive stage generate
    meta: {resource: models}
    deps:
      - .codrive/fingerprints/generate
      - outputs/model
      - data/benchmark
      - data/held_out
      - data/clips/simulated/long/manifest.parquet
    params: [generate, model.start, train.recipe.shift, clips.crf]
    outs: [outputs/generated]

  baselines:
    cmd: codrive stage generate baselines
    meta: {resource: models}
    deps: [.codrive/fingerprints/generate, data/benchmark]
    params: [baselines, generate.seed, clips.crf]
    outs: [outputs/baselines]

  evaluate:
    cmd: codrive stage evaluate
    meta: {resource: models}
    deps:
      - .codrive/fingerprints/evaluate
      - outputs/generated
      - outputs/baselines
      - outputs/perception
      - data/benchmark
      - data/held_out
      - data/clips/simulated/long/manifest.parquet
    params: [evaluate]
    outs: [outputs/scores]
    metrics:
      - reports/metrics.json: {cache: false}

  report:
    cmd: codrive stage report
    deps:
      - .codrive/fingerprints/report
      - data/captions.parquet
      - data/benchmark
      - data/held_out
      - data/clips/simulated/long/manifest.parquet
      - outputs/scores
      - outputs/generated
      - outputs/baselines
      - outputs/logs
      - outputs/model
      - reports/metrics.json
    outs: [reports/index.html, reports/assets]

plots:
  - loss:
      x: step
      y:
        outputs/logs/stage1/plots/metrics/loss.tsv: loss
        outputs/logs/stage2/plots/metrics/loss.tsv: loss
        outputs/logs/stage3/plots/metrics/loss.tsv: loss
        outputs/logs/stage4/plots/metrics/loss.tsv: loss
        outputs/logs/stage5/plots/metrics/loss.tsv: loss
