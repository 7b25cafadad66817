"""Keeps an autoencoder at least as good as PCA.

On real values, a fixed projection onto the principal components runs beside the network, which learns what to add.
With its first kernel at zero the network adds nothing, so that is what fine-tuning must beat, and can go on from.
"""

import math

import numpy as np
from keras import ops

from keras_dbn.backend import to_numpy
from keras_dbn.core import Network, inference
from keras_dbn.couplings import Dense
from keras_dbn.data import DataStats, Rows, principal_axes
from keras_dbn.settings import log
from keras_dbn.training import Watch

_COMPARED_ROWS = 2000
_AWAKE = 0.1


class PcaFloor(Watch):
    """Compares an autoencoder with PCA of the rows that `stats` has sampled, and makes it PCA if that is better."""

    may_replace = True

    def __init__(self, network: Network, stats: DataStats, is_searched: bool) -> None:
        self._network, self._stats, self._first = network, stats, network.levels[0]
        # Without held-out rows to stop it, a network that starts from PCA overfits. Filters do better as they are.
        if is_searched and isinstance(self._first.coupling, Dense):
            self.finish()

    def finish(self) -> None:
        if not self._first.input_units().bounds:
            self.replaces(None)

    def replaces(self, held_out: Rows | None) -> bool:
        """Returns whether the model has become PCA. On `held_out` rows, it must lead by a standard error not to."""
        stats, first, code_width = self._stats, self._first, math.prod(self._network.code_shape)
        rows = stats.typical()
        table = held_out and held_out.table
        gappy = table.x if table else stats.typical(min(len(rows) // 5 + 1, _COMPARED_ROWS))
        x, is_bounded = np.where(np.isnan(gappy), stats.mean.astype(gappy.dtype), gappy), first.input_units().bounds
        if is_bounded:
            values = {"offset": stats.mean, "scale": stats.pooled_std, "log_std": 0 * stats.mean}
        else:
            values = {name: first.read(name).astype("float64") for name in ("offset", "scale", "log_std")}
        scale = values["scale"]
        # On rows that it was fitted to, PCA of a small sample would beat any model.
        judged = {row.tobytes() for row in x}
        others = rows[[row.tobytes() not in judged for row in rows]]
        fitted = others if 2 * len(others) >= len(rows) else rows
        z, axes = (x - fitted.mean(axis=0)) / scale, principal_axes(fitted / scale, code_width)[0]
        ours = (x - inference.on_rows(self._network, "reconstruct", Rows.from_array(gappy))) / scale
        lead = ((np.square(z - z @ axes @ axes.T) - np.square(ours)) * ~np.isnan(gappy)).sum(axis=1)
        if lead.mean() >= bool(held_out) * lead.std() / math.sqrt(len(x)):
            return False
        if is_bounded:
            log.warning("`%s` did not beat PCA, so it is PCA, with Gaussian units.", self._network.name)
        self._become(values, *principal_axes(rows / scale, code_width))
        return True

    def _become(self, values: dict[str, np.ndarray], axes: np.ndarray, stds: np.ndarray) -> None:
        """Sets the linear path to these principal axes of the standardised data, and silences the network."""
        first, variables, noise_level = self._first, self._first.variables, np.exp(values["log_std"])
        stds = np.maximum(stds, 0.01 * stds.max() or 1)
        first.assign(values, is_real=True)
        variables["linear_encoder"].assign(noise_level[:, None] * axes / stds)
        variables["linear_decoder"].assign(axes * stds / noise_level[:, None])
        for kernel in (weight for name, weight in first.learned.items() if name.endswith("kernel")):
            kernel.assign(np.zeros(kernel.shape))
        if not first.hidden.has_energy:  # with no input, a ReLU unit that is off would get no gradient
            variables["hidden_bias"].assign(np.maximum(to_numpy(variables["hidden_bias"]), _AWAKE))
        # The biases take up the mean, and cancel what the network now gives for every row.
        mean = (self._stats.mean - values["offset"]) / (values["scale"] * noise_level)
        code = self._network.stack().up(ops.convert_to_tensor(mean[None], self._network.dtype)).output
        top_bias = self._network.levels[-1].variables["hidden_bias"]
        top_bias.assign(to_numpy(top_bias) - to_numpy(code)[0])
        first.assign({"bias": mean})
