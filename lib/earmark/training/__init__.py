"""Batches, the loop, an adapter for each framework, linear heads, and saving a model as graphs."""
