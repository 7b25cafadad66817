"""The public classes: layers that pretrain, and models made of them."""

from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.models.base import Model
from keras_dbn.models.convolutional import ConvRBMLayer, DenoisingConv2D
from keras_dbn.models.dbm import DeepBoltzmannMachine
from keras_dbn.models.dbn import DeepBeliefNetwork, check_belief_network
from keras_dbn.models.denoising import DenoisingDense
from keras_dbn.models.fitting import Fitter, stream_limit
from keras_dbn.models.generative import Generative
from keras_dbn.models.halves import Half
from keras_dbn.models.level import Level
from keras_dbn.models.pretrainable import Pretrainable
from keras_dbn.models.rbm import RBMLayer
