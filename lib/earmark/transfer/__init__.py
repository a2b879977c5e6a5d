"""Khadkevich's VGG, and pretrained trunks. PyTorch only: never import TensorFlow beside it."""
