"""OUT/report: pages that open offline, with no server."""
