"""The `fit` that layers and autoencoders share."""
