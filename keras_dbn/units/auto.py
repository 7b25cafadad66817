"""The unit type behind `visible="auto"`. `planning/units.py` makes the choice."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.units.base import Units
from keras_dbn.units.discrete import Bernoulli, Rescaled
from keras_dbn.units.encoding import Affine, Parameter
from keras_dbn.units.real import Distant, Gaussian


@settings.register
class Auto(Units, Affine):
    """Input whose type the first `fit` chooses.

    An RBM replaces it. An autoencoder or denoising layer may be built before it sees data, so it keeps this type for
    two-state and real values alike. The choice is then the weight `visible_is_real`, and goes wherever weights go.
    """

    parameters = (*Distant.parameters, Parameter("is_real", 1))
    can_be_hidden = False

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        if read("is_real")[0]:
            return Gaussian()
        rescaled = Rescaled().settled(read)
        return Bernoulli() if rescaled.data_bounds() == Bernoulli.bounds else rescaled

    def mean(self, field: Tensor) -> Tensor:
        return ops.where(self.values["is_real"] > 0, field, ops.sigmoid(field))
