"""Couplings: the linear map between two sides."""

from keras_dbn.couplings.base import Coupling, Dense, Reversed
from keras_dbn.couplings.convolution import Convolution
