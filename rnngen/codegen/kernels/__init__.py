"""C for the kernels that run over whole sequences: simulation, the loss and its derivatives."""
