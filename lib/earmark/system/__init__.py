"""The machine: hardware, processes, downloads, files and the terminal."""
