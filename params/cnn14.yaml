description: Khadkevich's transfer on PANNs Cnn14, the published AudioSet VGG. Needs no source corpus.

members:
  cnn14:
    notebook: 03_train_transfer
    sample_rate: 32000
    trunk: cnn14
    mode: frozen
    hidden: [2048, 2048]
    batch_size: 1024
    learning_rate: 0.01
    steps: 2000
    steps_per_clip: 1
    vet_labels: true

blends:
  mean: {pooling: mean}
  max: {pooling: max}
