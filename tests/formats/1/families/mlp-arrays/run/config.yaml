# Written by mpdist: every setting of this run.
run:
  dir: /tmp/mpdist-formats/mlp-arrays/run
  resume: auto
  from: null
  seed: 0
  device: cpu
  threads: 1
  stop_at: 3
  time_limit: null
  timeout: 600
  log_every: 5
model:
  type: mlp
  from: null
  layers: null
  width: null
  heads: null
  kv_heads: null
  head_size: null
  context: null
  positions: null
  ffn_width: null
  vocab: null
  inputs: null
  outputs: null
  image_height: null
  image_width: null
  channels: null
  latent: 100
  bias: true
  qkv_bias: false
  tied: true
  norm_eps: 1.0e-05
  rope_theta: 10000
  rope_scaling: none
  rope_factor: 1
  rope_low_factor: 1
  rope_high_factor: 4
  rope_original_context: 8192
  dropout: 0
  sizes: [4, 3, 3]
  activation: relu
  loss: cross_entropy
data:
  train: "/tmp/mpdist-formats/data/x*.npy"
  valid: null
  valid_fraction: auto
  train_targets: "/tmp/mpdist-formats/data/y*.npy"
  valid_targets: null
  tokenizer: null
  prompt: "{prompt}"
  response: "{response}"
  template: auto
  shuffle: true
  crop: 0
  flip: false
train:
  steps: 10
  epochs: null
  batch: 4
  micro_batch: auto
  recompute: false
optimizer:
  type: sgd
  lr: 0.1
  betas: [0.9, 0.95]
  eps: 1.0e-08
  momentum: 0
  weight_decay: 0
  clip: 1
  spike: none
schedule:
  type: cosine
  warmup: 2
  final_lr: 0
  decay_fraction: 0.2
precision:
  dtype: fp32
  loss_scale: auto
  init_scale: 65536
  growth_interval: 2000
  growth: 2
  backoff: 0.5
  min_scale: 1
  max_scale: 4294967296
  patience: 20
  master_weights: true
comm:
  backend: auto
  reduce: allreduce
  wire: auto
  bucket_mb: 25
  overlap: true
  verify_every: 1000
checkpoint:
  every: 15m
  keep: 3
  keep_every: null
eval:
  every: 5
  samples: 3
report:
  every: none
debug:
  overflow: []
