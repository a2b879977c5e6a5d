"""What earlier releases stored, turned into today's forms. The originals are never changed."""
