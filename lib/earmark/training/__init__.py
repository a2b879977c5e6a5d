"""What training shares between Keras and PyTorch. No framework."""
