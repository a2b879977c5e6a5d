"""Using a finished experiment on new audio."""
