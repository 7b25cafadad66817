"""Layers that can be pretrained alone and then used in any Keras model."""
