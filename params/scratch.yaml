description: The best DenseNet that a laptop trains in minutes. Downloads nothing.

members:
  logmel:
    notebook: 02_train_densenet
    sample_rate: 32000
    n_fft: 2048
    hop: 640
    bands: 128
    widths: [16, 32, 64, 128]
    batch_size: 16
    crop_samples: 20480
    crops: loud
    mix: spectra
    random_gain: false
    stretch: 0.1
    band_shift: 1.5
    equalise_db: 2
    mask_ratio: null
    vet_labels: true
    steps: 100000
    steps_per_clip: 10
    learning_rate: 0.003
    weight_decay: 0.1
    validation_share: 0
    inference: windows
