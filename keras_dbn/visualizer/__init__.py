"""What a unit has learned, by the three methods of Erhan, Bengio, Courville and Vincent 2009."""

from keras_dbn.visualizer.ascent import l1, total_variation
from keras_dbn.visualizer.features import FeatureVisualizer, Optima

__all__ = ["FeatureVisualizer", "Optima", "l1", "total_variation"]
