"""Models made of a stack of layers."""
