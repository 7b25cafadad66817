"""What `visible="auto"` means."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.data.survey import Survey
from keras_dbn.units.base import ROUNDING, Parameter, Units
from keras_dbn.units.discrete import Bernoulli
from keras_dbn.units.real import Gaussian


def choose(survey: Survey) -> Units:
    """The unit type that suits the data."""
    if survey.low >= 0 and survey.high == 255:
        raise ValueError(
            f"The data ranges from {survey.low:g} to 255, like 8-bit pixels. Divide it by 255 or, "
            'if these are real-valued measurements, pass `visible="gaussian"`.'
        )
    return Bernoulli() if survey.low >= -ROUNDING and survey.high <= 1 + ROUNDING else Gaussian()


@settings.register
class Auto(Gaussian):
    """Bernoulli or Gaussian input to a reconstructing model, as the first `fit` finds.

    The choice is the weight `visible_is_real`, so it goes wherever the other weights go.
    """

    parameters = (*Gaussian.parameters, Parameter("is_real", 1))

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        return Gaussian() if read("is_real").any() else Bernoulli()

    def start(self, survey: Survey) -> dict[str, Tensor]:
        chosen = choose(survey)
        return chosen.start(survey) | {"is_real": np.full_like(survey.mean, chosen.bounds is None)}

    def mean(self, field: Tensor) -> Tensor:
        return ops.where(self.values["is_real"] > 0, field, ops.sigmoid(field))
