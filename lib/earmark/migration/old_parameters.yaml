# What became of the parameters of release 0.2's notebooks. recipes.py reads this.

# By notebook, the old parameters that it doesn't have. It always uses the values under `fixed`,
# and those under `ignored` don't change what it learns.
notebooks:
  02_train_densenet:
    fixed:
      mix: waveforms
      noise_floor: 0
      stem_stride: 1
      contrast_stem: false
      vet_labels: false
      optimiser: adam
      weight_decay: 0
      inference: whole
      refit_heads: false
    ignored: [stretch, band_shift, equalise_db]
  12_train_fast_densenet:
    fixed:
      mix: spectra
      frontend: logmel
      stem_filters: 15
      squeeze_excite: true
      random_gain: false
      mask_ratio: null
      schedule: cosine
      validation_share: 0
      inference: windows
    ignored: [mask_warmup, validate_every, checkpoint_seconds]
  08_train_clip_cnn:
    fixed: {stretch: 0.15, band_shift: 1, equalise_db: 4, focal_gamma: 2, noise: 0.5}
    ignored: [checkpoint_seconds]
  13_train_frame_detector:
    fixed: {stretch: 0.15, band_shift: 1, equalise_db: 4, focal_gamma: 2}
    ignored: [clip_pooling, checkpoint_seconds]

# The defaults of the old notebook 02, where 12_train_fast_densenet has others.
densenet_defaults:
  noise_floor: 0
  stem_stride: 1
  contrast_stem: false
  widths: [16, 32, 64]
  crops: random
  stretch: 0
  band_shift: 0
  equalise_db: 0
  random_gain: true
  mask_ratio: 0.8
  vet_labels: false
  optimiser: adam
  learning_rate: 0.004
  weight_decay: 0
  validation_share: 0.1
  inference: whole
  refit_heads: false
