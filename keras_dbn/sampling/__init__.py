"""Drawing from a model: chains, annealing, and one column after another."""

from keras_dbn.sampling.chains import is_small
from keras_dbn.sampling.contacts import coupling_strengths
from keras_dbn.sampling.generators import ByChains, ByColumns, Generator, quick_log_likelihood
