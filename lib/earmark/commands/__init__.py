"""What the smaller commands do and print."""
