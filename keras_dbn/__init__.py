"""RBMs, deep belief networks and layer-wise pretrained autoencoders for Keras 3."""

from keras_dbn import corruption, likelihood, samplers, units
from keras_dbn.layers.denoising import DenoisingDense
from keras_dbn.layers.rbm import RBMLayer
from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.models.dbn import DeepBeliefNetwork
from keras_dbn.pretraining import greedy_pretrain
from keras_dbn.training.defaults import DecayingAdam
