"""An experiment's folder: its paths, and the records kept in it."""
