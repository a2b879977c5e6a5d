"""Recognising a data set: its layout, its tables and their columns."""
