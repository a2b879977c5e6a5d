"""Published networks. Each is one file here, and one entry in `weights.PUBLISHED`."""
