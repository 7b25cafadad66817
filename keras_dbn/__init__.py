"""RBMs, deep belief networks and layer-wise pretrained autoencoders for Keras 3."""

import sys

from keras_dbn import callbacks, corruption, datasets, likelihood, plots, samplers, units, visualizer
from keras_dbn.models import ConvRBMLayer, DenoisingConv2D, DenoisingDense, RBMLayer
from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.models.dbm import DeepBoltzmannMachine
from keras_dbn.models.dbn import DeepBeliefNetwork
from keras_dbn.planning import Plan
from keras_dbn.pretraining import Pretraining, greedy_pretrain
from keras_dbn.training import DecayingAdam
from keras_dbn.visualizer import FeatureVisualizer

__version__ = "0.3.0.dev0"
__all__ = ["ConvRBMLayer", "DenoisingConv2D", "DenoisingDense", "RBMLayer"]
__all__ += ["DeepBeliefNetwork", "DeepBoltzmannMachine", "Pretraining", "UnrolledAutoencoder", "greedy_pretrain"]
__all__ += ["DecayingAdam", "FeatureVisualizer", "Plan"]
__all__ += ["callbacks", "corruption", "datasets", "likelihood", "plots", "samplers", "units", "visualizer"]

# Saved models must keep opening, and a pickle of format 1 or 2 names its class by these modules.
for _name in ("", ".convolutional", ".denoising", ".rbm"):
    sys.modules[f"{__name__}.layers{_name}"] = sys.modules[f"{__name__}.models{_name}"]
