description: Two tiny members on two folds. Shows in under a minute that a set-up works.
folds: 2

members:
  logmel: {notebook: 02_train_densenet, steps: 120, validation_share: 0}
  vgg: {notebook: 03_train_transfer, steps: 80}
