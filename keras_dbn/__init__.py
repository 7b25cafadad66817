"""RBMs, deep belief networks and layer-wise pretrained autoencoders for Keras 3."""

import sys

from keras_dbn import callbacks, corruption, datasets, likelihood, plots, samplers, units, visualizer
from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.models.convolutional import ConvRBMLayer, DenoisingConv2D
from keras_dbn.models.dbm import DeepBoltzmannMachine
from keras_dbn.models.dbn import DeepBeliefNetwork
from keras_dbn.models.denoising import DenoisingDense
from keras_dbn.models.rbm import RBMLayer
from keras_dbn.planning.record import Plan
from keras_dbn.pretraining import Pretraining, greedy_pretrain
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.visualizer import FeatureVisualizer

__version__ = "0.3.0.dev0"
__all__ = [
    "ConvRBMLayer",
    "DecayingAdam",
    "DeepBeliefNetwork",
    "DeepBoltzmannMachine",
    "DenoisingConv2D",
    "DenoisingDense",
    "FeatureVisualizer",
    "Plan",
    "Pretraining",
    "RBMLayer",
    "UnrolledAutoencoder",
    "callbacks",
    "corruption",
    "datasets",
    "greedy_pretrain",
    "likelihood",
    "plots",
    "samplers",
    "units",
    "visualizer",
]

# Saved models must keep opening, and a pickle of format 1 or 2 names its class by these modules.
for _name in ("", ".convolutional", ".denoising", ".rbm"):
    sys.modules[f"{__name__}.layers{_name}"] = sys.modules[f"{__name__}.models{_name}"]
