"""The maths of a model, free of Keras models: machines, stacks, and what can be computed from them."""

from keras_dbn.core.deep import Alternating
from keras_dbn.core.inference import CHUNK_ROWS, in_chunks, tensors_are_whole
from keras_dbn.core.machine import Machine
from keras_dbn.core.network import LevelWeights, Network, Wiring
from keras_dbn.core.parts import Part
from keras_dbn.core.stack import Pass, Stack
