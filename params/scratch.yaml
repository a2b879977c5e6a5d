description: A small DenseNet that a laptop trains in minutes. Downloads nothing.

# One network at two time scales, each on 64 bands.
members:
  fine: &network  # 0.64 s in steps of 10 ms: textures and attacks
    notebook: 12_train_fast_densenet
    suits: multi-label clips  # elsewhere it adds nothing to `coarse`
    sample_rate: 32000
    n_fft: 1024
    hop: 320
    crop_samples: 20480
    noise_floor: 0.001
    contrast_stem: true
    stem_stride: 2
    widths: [32, 64, 128]
    batch_size: 16
    crops: loud
    stretch: 0.1
    band_shift: 1.5
    equalise_db: 2
    vet_labels: true
    steps: 100000
    steps_per_clip: 6.5
    optimiser: muon
    learning_rate: 0.003
    weight_decay: 0.2
    refit_heads: true
  coarse:  # 2.56 s in steps of 40 ms: swells, rhythms and decays
    <<: *network
    suits: [clips, long events]
    n_fft: 2048
    hop: 1280
    crop_samples: 81920
