"""The device loop, the optimizer, and the epochs around them."""
