"""What notebooks show. Nothing here shapes a model, so editing it retrains nothing."""
