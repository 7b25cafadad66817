"""The jobs of the `keras-dbn` command."""
