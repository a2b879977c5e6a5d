description: Jeong and Lim's winning entry at full size, with its three submissions. Needs GPUs.
folds: 5

members:
  logmel: &paper
    notebook: 02_train_densenet
    sample_rate: [16000, 32000, 44100]
    frontend: logmel
    n_fft: 1024
    hop: 128
    bands: 64
    stem_filters: 15
    widths: [16, 32, 64, 128, 256, 512, 512, 512]
    squeeze_excite: true
    heads: 8
    batch_size: null # one clip per class
    balanced: true
    crop_samples: 64000
    crops: random
    mixup_alpha: 0.4
    random_gain: true
    mask_ratio: 0.8
    mask_warmup: 0.02
    steps: 300000
    learning_rate: 0.001
    schedule: stepped
    validation_share: 0.1
    validate_every: 1000
  waveform:
    <<: *paper
    frontend: waveform
    stem_filters: 1
    widths: [2, 4, 8, 16, 32, 64, 128, 256, 512, 512, 512, 512, 512, 512, 512]

blends:
  all: {weights: {logmel: 0.6, waveform: 0.4}}
  16k-and-32k: {weights: {logmel: 0.6, waveform: 0.4}, sample_rates: [16000, 32000]}
  logmel-32k: {weights: {logmel: 1}, sample_rates: [32000]}
