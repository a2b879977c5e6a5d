description: A first strong answer. Linear heads on frozen trunks, chosen to suit the sound.

members:
  yamnet:  # and Whisper, where the clips are speech: its notebooks say which it chose, and why
    notebook: 07_train_probe
    sample_rate: 16000
    trunk: yamnet
