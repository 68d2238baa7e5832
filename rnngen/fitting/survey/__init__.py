"""What linear statistics can tell about the data before any spec is trained on it."""
