"""From C source to calls: build, cache, load, and bind arrays."""
