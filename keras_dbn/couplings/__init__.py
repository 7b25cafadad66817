"""Couplings: the linear map between two sides."""

from keras_dbn.couplings.base import Coupling, Reversed
from keras_dbn.couplings.convolution import Convolution
from keras_dbn.couplings.dense import Dense

__all__ = ["Convolution", "Coupling", "Dense", "Reversed"]
