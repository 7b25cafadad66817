"""Turns arrays and frames into matplotlib figures. Nothing here calls `show` or needs a display.

Rows of shape (height, width), with or without 1, 3 or 4 channels, are drawn as images, and so are flat
rows whose length is a square of at least 64. Other rows are drawn as a heat map, one line a row.
"""

from keras_dbn.plots.arrays import codes, curves, decoded_grid, grid, panels, reconstructions
from keras_dbn.plots.sequences import letters, statistics
from keras_dbn.plots.tables import columns, responses

__all__ = ["codes", "curves", "decoded_grid", "grid", "panels", "reconstructions"]
__all__ += ["columns", "letters", "responses", "statistics"]
