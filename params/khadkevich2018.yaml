description: Khadkevich's VGG, pretrained on the corpus that --set source=DIR names, then frozen.

members:
  vgg:
    notebook: 03_train_transfer
    sample_rate: 16000
    trunk: vgg
    mode: frozen
    widths: [64, 128, 256, 512, 1024, 2048]
    hidden: [2048, 2048]
    batch_size: 1024
    optimiser: sgd
    momentum: 0.9
    learning_rate: 0.01
    steps: 2000
    pretrain:
      source: null
      steps: 100000
      learning_rate: 0.05
      weight_decay: 0.0001

blends:
  mean: {pooling: mean}
  max: {pooling: max}
