"""Timings and studies. `make bench` runs them; no test depends on a timing."""
