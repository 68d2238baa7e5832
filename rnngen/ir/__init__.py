"""The typed program: one step of a network as a graph over whole vectors."""
