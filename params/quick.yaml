description: A first strong answer. A linear head on five layers of a frozen YAMNet.

members:
  yamnet:
    notebook: 03_train_transfer
    sample_rate: 16000
    trunk: yamnet
    mode: frozen
    head: ridge
    vet_labels: true
