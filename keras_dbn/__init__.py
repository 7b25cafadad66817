"""RBMs, deep belief networks and layer-wise pretrained autoencoders for Keras 3."""

from keras_dbn import callbacks, corruption, datasets, likelihood, plots, samplers, units, visualizer
from keras_dbn.layers.convolutional import ConvRBMLayer, DenoisingConv2D
from keras_dbn.layers.denoising import DenoisingDense
from keras_dbn.layers.rbm import RBMLayer
from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.models.dbm import DeepBoltzmannMachine
from keras_dbn.models.dbn import DeepBeliefNetwork
from keras_dbn.pretraining import Pretraining, greedy_pretrain
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.visualizer import FeatureVisualizer

__all__ = [
    "ConvRBMLayer",
    "DecayingAdam",
    "DeepBeliefNetwork",
    "DeepBoltzmannMachine",
    "DenoisingConv2D",
    "DenoisingDense",
    "FeatureVisualizer",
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
