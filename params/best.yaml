description: The best blend that a laptop trains over a coffee.
members_from: [quick, scratch]

members:
  yamnet:
    try_minutes: 600  # Whisper's second opinion, on any sound
  fine: null  # beside the others it adds too little for its time
  cnn:  # it pools its frames, so it learns from clips in which each sound is brief
    notebook: 08_train_clip_cnn
    suits: multi-label clips
    bands: 64
    frames: 512
    widths: [16, 32, 64]
    context: 192
    dilations: [1]
    pooling: log-mean-exp
    clip_pooling: max
    mix: 0.5
    batch_size: 12
    steps: 20000
    steps_per_clip: 4

blends:
  fitted: {fitted: true}
