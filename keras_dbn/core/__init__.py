"""The maths of a model, free of Keras models: machines, stacks, and what can be computed from them."""
