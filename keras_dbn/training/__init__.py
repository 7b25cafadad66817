"""The device loop, the optimizer, and the epochs around them."""

from keras_dbn.training.mixing import MixingWatch
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.runner import Logs, current_turn
from keras_dbn.training.schedule import Budget, FitSettings, Length, Schedule, Watch
from keras_dbn.training.search import Search, update_cost
from keras_dbn.training.state import as_array, from_array
from keras_dbn.training.trainer import Trainer
