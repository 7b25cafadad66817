"""Keeps an autoencoder at least as good as PCA.

On real values, a fixed projection onto the principal components runs beside the network, which learns what to add.
With its first kernel at zero the network adds nothing, so that is what fine-tuning must beat, and can go on from.
"""

import logging
import math
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import to_numpy
from keras_dbn.data.rows import Rows
from keras_dbn.data.survey import Survey
from keras_dbn.units import Gaussian, ReLU, auto

_COMPARED_ROWS = 2000
_MOST_EXACT_SIDE = 2000
_AWAKE = 0.1


def _components(z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions of the rows, as columns, and the spread along each."""
    found, z = min(count, *z.shape), z - z.mean(axis=0)
    if min(z.shape) > _MOST_EXACT_SIDE:
        from sklearn.utils.extmath import randomized_svd

        directions = randomized_svd(z, found, random_state=0)[2].T
    elif len(z) < z.shape[1]:
        directions = np.linalg.svd(z, full_matrices=False)[2][:found].T
    else:
        directions = np.linalg.eigh(z.T @ z)[1][:, ::-1][:, :found]
    directions = np.pad(directions, [(0, 0), (0, count - found)])
    spreads = (z @ directions).std(axis=0)
    return directions, np.maximum(spreads, 0.01 * spreads.max() or 1)


def fall_back_on_pca(model: Any, survey: Survey, x: np.ndarray | None = None) -> bool:
    """Makes the model PCA of the surveyed rows if that is better on some of them, and says whether it has.

    On the held-out flat rows `x`, the network must lead by a standard error.
    """
    rows, doubt = survey.typical(), x is not None
    x = survey.typical(min(len(rows) // 5 + 1, _COMPARED_ROWS)) if x is None else x
    gappy, x = x, np.where(np.isnan(x), survey.mean.astype(x.dtype), x)
    first, top = model.blocks[0], model.blocks[-1]
    if model.input_units.bounds is None:
        values = {name: first._read_visible(name).astype("float64") for name in ("offset", "scale", "log_std")}
    else:
        values = {"offset": survey.mean, "scale": auto.one_scale(survey), "log_std": 0 * survey.mean}
    scale, noise_level = values["scale"], np.exp(values["log_std"])
    # On rows that it was fitted to, PCA of a small sample would beat any model.
    judged = {row.tobytes() for row in x}
    others = rows[[row.tobytes() not in judged for row in rows]]
    fitted = others if 2 * len(others) >= len(rows) else rows
    z, directions = (x - fitted.mean(axis=0)) / scale, _components(fitted / scale, model.code_width)[0]
    ours = (x - model._inference.rows_of("reconstruct", Rows.from_array(gappy))) / scale
    lead = ((np.square(z - z @ directions @ directions.T) - np.square(ours)) * ~np.isnan(gappy)).sum(axis=1)
    if lead.mean() >= doubt * lead.std() / math.sqrt(len(x)):
        return False
    if model.input_units.bounds:
        logging.getLogger("keras_dbn").warning("`%s` did not beat PCA, so it is PCA, with Gaussian units.", model.name)
    directions, spreads = _components(rows / scale, model.code_width)
    first._assign_visible(Gaussian().at(values))
    encoder, decoder = noise_level[:, None] * directions / spreads, directions * spreads / noise_level[:, None]
    first.linear_encoder.assign(encoder)
    first.linear_decoder.assign(decoder)
    for name, weight in first._learned().items():
        if name.endswith("kernel"):
            weight.assign(np.zeros(weight.shape))
    if first.hidden == ReLU():  # with no input, a unit that is off would get no gradient
        first.hidden_bias.assign(np.maximum(to_numpy(first.hidden_bias), _AWAKE))
    # The biases take up the mean, and cancel what the network now gives for every row.
    mean, stack = (survey.mean - values["offset"]) / (scale * noise_level), model._stack()
    code = stack.up(ops.convert_to_tensor(mean[None], model.variable_dtype)).output
    top.hidden_bias.assign(to_numpy(top.hidden_bias) - to_numpy(code)[0])
    first.visible_bias.assign(mean)
    return True


class LinearGuard:
    """Compares a model of real values with PCA on training rows, at the end of its first `fit`."""

    def __init__(self, autoencoder: Any, survey: Survey) -> None:
        self._autoencoder, self._survey = autoencoder, survey

    def look(self) -> None:
        """A model in mid-training is allowed to be worse."""

    def finish(self, searched: bool) -> None:
        if not searched:
            fall_back_on_pca(self._autoencoder, self._survey)
