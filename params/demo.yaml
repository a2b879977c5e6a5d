description: Every notebook and both systems, small and offline. Made for the generated demo data.
folds: 3

members:
  logmel:
    notebook: 02_train_densenet
    sample_rate: [16000, 32000]
    steps: 300
  waveform:
    notebook: 02_train_densenet
    sample_rate: 16000
    frontend: waveform
    stem_filters: 1
    widths: [2, 4, 8, 16, 32, 32, 32, 32]
    crop_samples: 4096
    learning_rate: 0.01
    steps: 300
  vgg:
    notebook: 03_train_transfer
    sample_rate: 16000
    mode: frozen
    steps: 400
    batch_size: 64
    pretrain: {source: demo-source, steps: 250, batch_size: 32}

blends:
  fitted: {fitted: true}
  paper: {weights: {logmel: 0.6, waveform: 0.4}}
