"""C for online learning: one step of a network, its derivatives by the weights, and the update."""
