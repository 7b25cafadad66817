"""Drawing from a model: chains, annealing, and one column after another."""
