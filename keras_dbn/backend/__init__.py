"""Every branch on the Keras backend. The rest of the package is written once, in `keras.ops`."""

import importlib

import keras

from keras_dbn.backend.interface import Backend, Replicas, Tensor, Variables

NAME = keras.backend.backend()
_CLASSES = {"tensorflow": "TensorFlow", "jax": "Jax", "torch": "Torch"}
if NAME not in _CLASSES:
    raise ImportError(f"keras_dbn needs KERAS_BACKEND to be tensorflow, jax or torch. Received: {NAME}")
backend: Backend = getattr(importlib.import_module(f"{__name__}.{NAME}"), _CLASSES[NAME])()
to_numpy = backend.to_numpy

# These two are written on top of `backend`.
from keras_dbn.backend.noise import Noise, make_key, next_key, resolve_seed  # noqa: E402
from keras_dbn.backend.programs import ProgramCache, compiled  # noqa: E402
