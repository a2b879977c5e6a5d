description: The best recipe with Cnn14 and AST beside it. For a GPU.
members_from: [best]

members:
  cnn14: &probe
    notebook: 07_train_probe
    sample_rate: 32000
    trunk: cnn14
    chunk_seconds: 10
    speeds: [1]
    speech_trunks: []
  ast:
    <<: *probe
    sample_rate: 16000
    trunk: MIT/ast-finetuned-audioset-10-10-0.4593

blends:
  fitted: {fitted: true}
