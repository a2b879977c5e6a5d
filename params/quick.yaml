description: A first strong answer. Linear heads on frozen trunks for clips, and a small CNN for events.

members:
  yamnet:  # and Whisper, where the clips are speech: its notebooks say which it chose, and why
    notebook: 07_train_probe
    sample_rate: 16000
    trunk: yamnet
  detector:
    notebook: 13_train_frame_detector
    suits: [short events, long events]
    steps: 1200
    steps_per_clip: 2.5
