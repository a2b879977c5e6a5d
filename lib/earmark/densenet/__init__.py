"""Jeong and Lim's single-block DenseNet. Keras and kapre only: never import PyTorch beside it."""

from earmark.densenet.backend import start

start()
