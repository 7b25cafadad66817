"""`FeatureVisualizer`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_dbn import plots, settings
from keras_dbn.backend import ProgramCache, Tensor, backend, noise
from keras_dbn.core import in_chunks, tensors_are_whole
from keras_dbn.couplings import Coupling
from keras_dbn.data import Adapter, Reader, Rows, checks, pad
from keras_dbn.models import DeepBoltzmannMachine, Half, Level, Model, dbn
from keras_dbn.units import Counts
from keras_dbn.visualizer import ascent, clamping, filters, probe
from keras_dbn.visualizer.choices import Choices
from keras_dbn.visualizer.space import Space

Viewed: TypeAlias = keras.Layer | Sequence[keras.Layer]
Indices = int | Iterable[int] | None
_CHUNK_VALUES = 2**20
_MOST_CHUNK_ROWS, _COMPARED_STEPS = 2048, 10
_BACKGROUND_ROWS = 16
_KEY = "One tile for each unit. On grey tiles, light pixels turn it on and dark ones turn it off."


@dataclasses.dataclass(frozen=True)
class Optima:
    """What `maximize(report=True)` found."""

    inputs: np.ndarray
    """What `maximize` returns without a report."""
    activations: np.ndarray
    """The pre-activation reached, of shape (units, restarts)."""
    agreement: np.ndarray
    """For each unit, the median cosine between two restarts. Near 1, the unit has one optimum."""


class FeatureVisualizer:
    """Shows what the units of a trained model respond to. No method changes the model.

    ```python
    viz = kd.FeatureVisualizer(dbn, data=x)
    viz.compare(layer=1, units=range(36)).savefig("units.png")
    ```

    In every method, `layer` is an index from 0 or a name, with nested models opened up, and `units` is one
    index, several, or None for all.

    Args:
        model: Any model of this package, a list of pretrained layers, or any built Keras model with one input.
        data: Typical inputs. They set the length of the optima, and `top_rows` searches them.
        input_shape: The shape of one input, if neither the model nor `data` says.
        seed: Fixes starting points and samples.
    """

    def __init__(self, model: Viewed, data: Any = None, input_shape: Any = None, seed: int = 0) -> None:
        model = model.autoencoder if isinstance(model, Half) and model.part == "encode" else model
        members: list[keras.Layer] = list(model) if isinstance(model, list | tuple) else [model]
        for member in members:
            if not isinstance(member, keras.Layer) or not member.built:
                kinds = "a built Keras model or a list of built layers; with no weights yet, call `fit` first"
                raise ValueError(f"`model` must be {kinds}. Received: {member!r}")
        self.layers = [layer for member in members for layer in probe.leaf_layers(member)]
        """The layers that `layer` counts."""
        self._targets = self.layers + probe.wrapped_layers(self.layers)
        self._members, self._seed = members, noise.resolve_seed(seed)
        models = [member for member in members if isinstance(member, keras.Model)]
        self._is_chain = all(isinstance(member, keras.Sequential | Model) for member in models)
        own_shape = _row_shape(members[0])
        self._schema = getattr(self.layers[0], "schema", None)
        adapter = Adapter(own_shape, self._schema) if own_shape else Adapter()
        self._rows = None if data is None else Reader("float32", adapter).read(data)
        shape = input_shape or (self._rows and self._rows.shape) or own_shape
        if not shape:
            raise ValueError("The model does not fix the shape of its input. Pass `data` or `input_shape`.")
        self.input_shape = tuple(shape)
        self._model_shape = own_shape or self.input_shape
        for given in (self.input_shape, self._rows.shape if self._rows else self.input_shape):
            checks.check_width(given, self._model_shape, members[0].name)
        self._width = math.prod(self.input_shape)
        self._space = Space(self.layers[0], self._rows, self._width)
        levels = [one.level_weights() for one in self.layers if isinstance(one, Level)]
        widest = max([self._width, *(one.coupling.row_values // 4 for one in levels)])
        self._chunk_rows = int(np.clip(_CHUNK_VALUES // widest, 1, _MOST_CHUNK_ROWS))
        self._variables, self._programs = [one for member in members for one in member.variables], ProgramCache()

    def _forward(self, x: Tensor) -> None:
        x, earlier = ops.reshape(x, (-1, *self._model_shape)), tensors_are_whole.set(True)
        try:
            for member in self._members:
                x = member(x, training=False)
        finally:
            tensors_are_whole.reset(earlier)

    def _activations(self, index: int, x: np.ndarray) -> Tensor:
        """The pre-activations of a layer's units, as (rows, units)."""
        function = functools.partial(probe.pre_activation, self._forward, self._targets[index])
        return self._programs.run(index, function, (x,), self._variables)

    def _select(self, layer: int | str, units: Indices) -> tuple[int, np.ndarray]:
        """The layer's place among the targets, and the numbers of the chosen units."""
        index, blank = probe.find_layer(self.layers, layer), np.zeros((1, self._width), "float32")
        count = getattr(self._targets[index], "units", None) or self._activations(index, blank).shape[1]
        listed = range(count) if units is None else units if isinstance(units, Iterable) else [units]
        chosen = np.array(list(listed))
        if chosen.ndim > 1 or chosen.dtype.kind not in "iu" or not 0 <= chosen.min() <= chosen.max() < count:
            limits = f"has {count} units, so `units` must be integers from 0 to {count - 1}"
            raise ValueError(f"`{self._targets[index].name}` {limits}. Received: units={units!r}")
        return index, chosen.astype(backend.index)

    def num_units(self, layer: int | str) -> int:
        """How many units a layer has."""
        return len(self._select(layer, None)[1])

    def standardize(self, x: np.ndarray) -> np.ndarray:
        """Inputs in the units that the model standardises them to, if it does. Columns then share a scale."""
        offset, scale = (array.reshape(self.input_shape) for array in self._space.scaling())
        return (x - offset) / scale

    def along_data(self, pictures: np.ndarray) -> np.ndarray:
        """Standardised pictures, with each direction weighted by the data's spread along it.

        Weights along directions that the data never takes have no effect on it, so training leaves noise there.
        This clears that mottling away.
        """
        stds, axes = self._space.axes
        weighted = (pictures.reshape(-1, self._width) @ axes.T * (stds / (stds[0] or 1))) @ axes
        return weighted.reshape(pictures.shape)

    def legible(self, layer: int | str, pictures: np.ndarray) -> np.ndarray:
        """Standardised pictures as `compare` shows them: cut to what a convolution sees, or else `along_data`."""
        index = probe.find_layer(self.layers, layer)
        if self._is_local(index):
            return filters.cropped(pictures, self._weighted(index))
        is_dense = settings.passes(self._weighted, index) and self._weighted(index)[-1][1].positions == 1
        return self.along_data(pictures) if is_dense and not self._choices and self._space.has_axes() else pictures

    def _is_local(self, index: int) -> bool:
        return settings.passes(self._weighted, index) and all(one.positions > 1 for _, one in self._weighted(index))

    # Activation maximisation.

    def _ascend(self, index: int, regularizer: Any, units: Tensor, start: Tensor, scaling: Tensor, *limits: Any) -> Any:
        """Climbs from each row of `start` for its unit. Returns the optima, with what they reach as a last column."""

        def activation(z: Tensor) -> Tensor:
            return probe.own_pre_activation(self._forward, self._targets[index], z * scaling[1] + scaling[0], units)

        def objective(z: Tensor) -> Tensor:
            return activation(z) - regularizer(ops.reshape(z, (-1, *self.input_shape)))

        optima = ascent.ascend(objective if regularizer else activation, start, *limits)
        return ops.concatenate([optima, activation(optima)[:, None]], axis=1)

    def maximize(
        self,
        layer: int | str,
        units: Indices = None,
        restarts: int = 9,
        reduce: str = "best",
        *,
        steps: int = 60,
        norm: float | None = None,
        value_range: tuple[float, float] | None = None,
        regularizer: ascent.Regularizer | None = None,
        report: bool = False,
    ) -> Any:
        """The input of a fixed length that most raises each unit's pre-activation, as (units, *input_shape).

        Args:
            restarts: Ascents for each unit, from different uniform noise.
            reduce: "best", "mean", or "all", which adds an axis for the restarts.
            steps: Gradient steps. Their length adapts.
            norm: The Euclidean length; by default the data's mean. If the model standardises its input,
                length is measured after that.
            value_range: The lowest and highest value allowed.
            regularizer: A penalty for each input, such as `kd.visualizer.total_variation(0.01)`.
            report: Return an `Optima`, which adds the activations and how well the restarts agree.
        """
        index, chosen = self._select(layer, units)
        settings.check_count("restarts", restarts)
        settings.check_count("steps", steps)
        if reduce not in ("best", "mean", "all"):
            raise ValueError(f'`reduce` must be "best", "mean" or "all". Received: reduce={reduce!r}')
        if value_range is not None and not (len(value_range) == 2 and value_range[0] < value_range[1]):
            raise ValueError(f"`value_range` must be (low, high). Received: value_range={value_range!r}")
        is_counts = isinstance(getattr(self.layers[0], "visible", None), Counts)
        (offset, scale), rng = self._space.scaling(), np.random.default_rng(self._seed)
        if choices := self._choices:
            if reduce == "mean" or norm or value_range or regularizer:
                raise ValueError("Each column takes one of its values: there is no mean, `norm`, range or regularizer.")
            activations = functools.partial(self._all_activations, index)
            found = choices.optima(activations, chosen, restarts, rng)
        else:
            value_range = value_range or ((0, math.inf) if is_counts else None)
            mean_length, signed = self._space.extent
            length = np.float32(mean_length if norm is None else settings.check_between("norm", norm, 1e-30, math.inf))
            bounds = None if value_range is None else (np.array(value_range, "float32")[:, None] - offset) / scale
            starts = rng.uniform(-int(signed), 1, (restarts, self._width)).astype("float32")
            limits = np.stack([offset, scale]), length, bounds, backend.trip_count(steps)

            def ascend(rows: np.ndarray) -> Tensor:
                args = index, regularizer, chosen[rows // restarts], starts[rows % restarts], *limits
                return self._programs.run("ascent", self._ascend, args, self._variables)

            found = self._chunked(ascend, len(chosen) * restarts)

        found = found.reshape(len(chosen), restarts, -1)
        optima, reached = found[..., :-1], found[..., -1]
        best = optima[np.arange(len(optima)), reached.argmax(axis=1)]
        kept = {"all": optima, "mean": optima.mean(axis=1), "best": best}[reduce] * scale + offset
        inputs = (kept.round() if is_counts and reduce != "mean" else kept).reshape(*kept.shape[:-1], *self.input_shape)
        return Optima(inputs, reached, _agreement(optima)) if report else inputs

    @functools.cached_property
    def _choices(self) -> Choices | None:
        first = self.layers[0]
        found = first.visible.choices(self._width) if isinstance(first, Level) else None
        return Choices(*found) if found else None

    @property
    def is_table(self) -> bool:
        """Whether the model learned from a table, whose units have `responses` and no pictures."""
        return bool(self._choices and self._schema)

    def _all_activations(self, index: int, x: np.ndarray) -> np.ndarray:
        rows = Rows.from_array(x.astype("float32", copy=False))
        return in_chunks(functools.partial(self._activations, index), rows, self._chunk_rows)

    def responses(self, layer: int | str, units: Indices = None) -> pd.DataFrame:
        """For a model of a table: how far each value of each column moves each unit's pre-activation.

        The frame has a row for each (column, value) and a column for each unit. Effects are relative to the column's
        other values. A number is tried at a low, a middle and a high value.
        """
        index, chosen = self._select(layer, units)
        choices, schema = self._choices, self._schema
        if not (choices and schema):
            raise ValueError("`responses` needs a model that learned from a table. Use `maximize`.")
        rows = choices.random_rows(_BACKGROUND_ROWS, np.random.default_rng(self._seed))
        if self._rows:
            rows = self._rows.gathered(_BACKGROUND_ROWS).table.x  # type: ignore[union-attr]
        effects = choices.responses(functools.partial(self._all_activations, index), rows)
        columns = [schema.used[feature] for feature in choices.columns]
        labels = [(one.name, one.decode(value)[0]) for one, value in zip(columns, choices.values, strict=True)]
        return pd.DataFrame(effects[:, chosen], pd.MultiIndex.from_tuples(labels, names=["column", "value"]), chosen)

    def _chunked(self, function: Callable[[np.ndarray], Tensor], count: int) -> np.ndarray:
        """`function` of the numbers below `count`, in equal chunks that bound memory."""
        size = math.ceil(count / math.ceil(count / self._chunk_rows))
        chunks = (pad(np.arange(start, min(start + size, count)), size) for start in range(0, count, size))
        return np.concatenate([backend.on_host(function(numbers)) for numbers in chunks])[:count]

    # Sampling.

    def _sampler(self, index: int) -> Callable[..., np.ndarray]:
        for machine in (one for member in self._members for one in probe.models_in(member)):
            if isinstance(machine, DeepBoltzmannMachine) and self._targets[index] in machine.rbms:
                if machine.rbms[0] is not self.layers[0]:
                    raise ValueError("`sample` needs the deep machine to take the model's input. Use `maximize`.")
                return functools.partial(clamping.in_deep_machine, machine, index)
        try:
            if not self._is_chain:
                raise ValueError("Its layers need not form a stack.")
            dbn.check_belief_network(self.layers[: index + 1])
        except ValueError as reason:
            problem = "`sample` needs a deep belief network, and this model is not generative."
            raise ValueError(f"{problem} Use `maximize`. {reason}") from None
        return functools.partial(clamping.in_belief_network, self.layers[: index + 1])

    def sample(
        self,
        layer: int | str,
        units: Indices = None,
        num_samples: int = 100,
        reduce: str = "all",
        *,
        others: str = "free",
        steps: int = 100,
    ) -> np.ndarray:
        """Draws from p(x | unit on), as (units, num_samples, *input_shape).

        In a belief network, as in the paper, the layer's RBM is the top, and any above it play no part.

        Args:
            reduce: "all"; "mean" for the estimate of E[x | unit on], as (units, *input_shape); or "difference" for
                that less E[x | unit off], from chains with the same noise. It shows what one unit adds.
            others: "free" samples the layer's other units too; "off" holds them off.
            steps: Gibbs steps for each sample. Chains start where training left them.
        """
        index, chosen = self._select(layer, units)
        sampler, level = self._sampler(index), self.layers[index]
        settings.check_count("num_samples", num_samples)
        settings.check_count("steps", steps)
        if reduce not in ("all", "mean", "difference") or others not in ("free", "off"):
            choices = '"all", "mean" or "difference", and `others` "free" or "off"'
            raise ValueError(f"`reduce` must be {choices}. Received: {reduce!r} and {others!r}")
        if reduce == "difference" and level.hidden.group_width > 1:
            raise ValueError(f'One of a group of {level.hidden} units cannot be held off. Use `reduce="mean"`.')

        def draw(on: bool, rows: np.ndarray) -> np.ndarray:
            states = clamping.states(level.level_weights(), chosen[rows // num_samples], others == "off", on)
            return self._space.with_origin(sampler(states, steps, reduce != "all", noise.make_key(self._seed, rows[0])))

        def drawn(on: bool) -> np.ndarray:
            x = self._chunked(functools.partial(draw, on), len(chosen) * num_samples)
            x = x.reshape(len(chosen), num_samples, *self.input_shape)
            return x if reduce == "all" else x.mean(axis=1)

        return drawn(True) - drawn(False) if reduce == "difference" else drawn(True)

    # Linear combination.

    def _weighted(self, index: int) -> list[tuple[Any, Coupling]]:
        if not self._is_chain or index >= len(self.layers):
            raise ValueError("`combine` needs a plain stack of layers up to `layer`. Use `maximize`.")
        return filters.weighted_layers(self.layers[: index + 1], self._width)

    def combine(self, layer: int | str, units: Indices = None, top_k: int | None = 100) -> np.ndarray:
        """Each unit as the weighted sum of the filters below it, as (units, *input_shape).

        At each depth only the `top_k` largest weights into a unit count; None keeps all. Layer 0 gives the
        filters themselves, on standardised input if the model standardises it.
        """
        index, chosen = self._select(layer, units)
        if top_k is not None:
            settings.check_count("top_k", top_k)
        return filters.combination(self._weighted(index), chosen, top_k).reshape(-1, *self.input_shape)

    def top_words(self, layer: int | str, vocabulary: Any, units: Indices = None, count: int = 10) -> np.ndarray:
        """The names of the features with the largest weights in `combine`, strongest first, as (units, count)."""
        names = np.asarray(vocabulary)
        if names.shape != (self._width,):
            raise ValueError(f"`vocabulary` needs a name for each of {self._width} features. Received: {names.shape}")
        weights = self.combine(layer, units, None).reshape(-1, self._width)
        return names[np.argsort(-weights, axis=1)[:, : settings.check_count("count", count)]]

    # The data.

    def top_rows(self, layer: int | str, units: Indices = None, count: int = 9) -> np.ndarray:
        """The rows of `data` that excite each unit most, strongest first, as (units, count, *input_shape)."""
        index, chosen = self._select(layer, units)
        settings.check_count("count", count)
        best, scores = np.empty((len(chosen), 0, self._width), "float32"), np.empty((len(chosen), 0))
        for x, _, _ in self._space.data("`top_rows`").read(self._chunk_rows, None):
            values = self._all_activations(index, x)
            scores = np.concatenate([scores, values[:, chosen].T], axis=1)
            order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
            scores, fresh = np.take_along_axis(scores, order, axis=1), order - best.shape[1]
            winners = x[np.maximum(fresh, 0)]
            unit, place = np.nonzero(fresh < 0)
            winners[unit, place] = best[unit, order[unit, place]]
            best = winners
        return best.reshape(*best.shape[:2], *self.input_shape)

    def compare(self, layer: int | str, units: Indices = None, num_samples: int = 100) -> Any:
        """A matplotlib figure with one panel for each method that applies. By default, of the first 36 units.

        Given `data`, the model's pictures go through `along_data`. A convolution's are cut to what its unit sees.
        For a table, it shows the `responses` of the first 12.
        """
        index, chosen = self._select(layer, units)
        title = f"Layer {index}: {self._targets[index].name}"
        if self.is_table:
            return plots.responses(self.responses(index, chosen[:12] if units is None else chosen), title=title)
        chosen = chosen[:36] if units is None else chosen
        panels = {"Activation maximisation": self.standardize(self.maximize(layer, chosen))}
        if settings.passes(self._sampler, index) and self.layers[index].hidden.group_width == 1:
            added = self.sample(index, chosen, num_samples, "difference", steps=_COMPARED_STEPS)
            panels["Samples with the unit on, less off"] = added / self._space.scaling()[1].reshape(self.input_shape)
        if settings.passes(self._weighted, index):
            panels["Linear combination" if index else "Filter"] = self.combine(index, chosen)
        panels = {heading: self.legible(layer, pictures) for heading, pictures in panels.items()}
        if self._rows is not None:
            top = self.standardize(np.nanmean(self.top_rows(layer, chosen), axis=1))
            panels["Mean of the 9 top data rows"] = self.legible(layer, top) if self._is_local(index) else top
        figure = plots.panels(panels, labels=chosen, title=title)
        if len(self.input_shape) > 1:
            figure.supxlabel(_KEY, fontsize=10)
        return figure


def _row_shape(model: keras.Layer) -> tuple[int, ...] | None:
    if isinstance(model, Model | Level):
        return model.row_shape
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise ValueError(f"The model has {len(inputs)} inputs. Wrap it in a model with one, holding the others fixed.")
    return tuple(inputs[0].shape[1:]) if inputs and None not in inputs[0].shape[1:] else None


def _agreement(optima: np.ndarray) -> np.ndarray:
    if optima.shape[1] == 1:
        return np.full(len(optima), np.nan)
    directions = optima / np.linalg.norm(optima, axis=2, keepdims=True)
    first, second = np.triu_indices(optima.shape[1], 1)
    return np.median((directions @ directions.transpose(0, 2, 1))[:, first, second], axis=1)
