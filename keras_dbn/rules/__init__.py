"""Learning rules. Each turns a batch into gradients, and changes nothing itself."""

from keras_dbn.rules.base import Measurement, Rule, Step
from keras_dbn.rules.contrastive import Contrastive
from keras_dbn.rules.masked import MaskedPrediction
from keras_dbn.rules.reconstruction import Reconstruction
