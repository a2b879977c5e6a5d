"""Prediction tables, metrics, blends, the label audit and submissions. No framework."""
