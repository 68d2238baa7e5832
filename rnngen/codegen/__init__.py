"""The back end: lowers sweeps, decides where values stand, builds a tree of C statements and prints it."""
