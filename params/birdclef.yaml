description: An entry in the style of BirdCLEF's winners. For a GPU; needs the timm extra.
metric: roc_auc
final_fit: true

members:
  teacher: &efficientnet
    notebook: 08_train_clip_cnn
    sample_rate: 32000
    backbone: timm/efficientnet_b0.ra_in1k
    band: [40, 15000]
    bands: 128
    hop_seconds: 0.01
    frames: 500  # five seconds, as a row of the submission is
    context: 256
    dilations: [1]
    dropout: 0.3
    clip_pooling: max
    mix: 0.5
    mask_frames: 0.1
    loss: focal
    balanced: true
    batch_size: 64
    optimiser: adamw
    learning_rate: 0.001
    weight_decay: 0.01
    steps: 15000
  student:  # the same network, on the unlabelled soundscapes too
    <<: *efficientnet
    teachers: [teacher]

blends:
  both: {weights: {student: 0.6, teacher: 0.4}}
  student: {weights: {student: 1}}
