"""Pictures of arrays: images, profiles, codes and curves."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
from keras import ops
from matplotlib.figure import Figure

from keras_dbn import settings
from keras_dbn.backend import to_numpy
from keras_dbn.data import checks, principal_axes
from keras_dbn.models import Model
from keras_dbn.plots.figure import literal_text, new_figure

_MOST_TILES = 4096
_MOST_LEGEND_ENTRIES = 20
_GAP_COLOUR = (0.55, 0.65, 0.8)


def _rows(x: Any) -> np.ndarray:
    x = np.asarray(checks.as_array(x), "float64")
    checks.check_has_rows(x.shape)
    if len(x) > _MOST_TILES:
        raise ValueError(f"A figure can show at most {_MOST_TILES} rows. Received: {len(x)}. Pass a slice.")
    return x


def _as_images(x: np.ndarray) -> np.ndarray | None:
    """(rows, height, width, 1 or 3), or None if the rows are not images."""
    side = math.isqrt(x[0].size)
    if x.ndim == 2:
        return x.reshape(-1, side, side, 1) if side >= 8 and side**2 == x[0].size else None
    if x.ndim == 3:
        return x[..., None]
    return x[..., :3] if x.ndim == 4 and x.shape[3] in (1, 3, 4) else None


def _mosaic(images: np.ndarray, columns: int, signed: bool) -> np.ndarray:
    """RGB tiles. Signed ones are each scaled to fill the range, with zero as mid-grey."""
    images = np.nan_to_num(images)
    if signed:
        images = 0.5 + images / (2 * np.abs(images).max(axis=(1, 2, 3), keepdims=True).clip(1e-30))
    else:
        images = images / max(images.max(), 1)
    count, height, width, _ = images.shape
    canvas = np.full((math.ceil(count / columns) * (height + 1) + 1, columns * (width + 1) + 1, 3), _GAP_COLOUR)
    for number, image in enumerate(images.clip(0, 1)):
        top, left = 1 + number // columns * (height + 1), 1 + number % columns * (width + 1)
        canvas[top : top + height, left : left + width] = image
    return canvas


def _draw(axes: Any, x: np.ndarray, columns: int, signed: bool | None, labels: list[str] | None) -> None:
    signed = bool(np.nanmin(x) < 0) if signed is None else signed
    images = _as_images(x)
    if images is None:
        flat = x.reshape(len(x), -1)
        limit = np.nanmax(np.abs(flat))
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit} if signed else {"cmap": "viridis"}
        axes.figure.colorbar(axes.imshow(flat, aspect="auto", interpolation="nearest", **style), ax=axes)
        axes.set(xlabel="feature", ylabel="row" if labels is None else "unit")
        axes.locator_params(integer=True)
        if labels is not None:
            every = math.ceil(len(x) / 18)
            axes.set_yticks(range(0, len(x), every), labels[::every])
        return
    axes.imshow(_mosaic(images, columns, signed), interpolation="nearest")
    axes.set(xticks=[], yticks=[], frame_on=False)
    for number, label in enumerate(labels or []):
        corner = (1 + number % columns * (images.shape[2] + 1), 1 + number // columns * (images.shape[1] + 1))
        axes.text(*corner, label, color="gold", fontsize=6, va="top")


@literal_text
def panels(
    groups: Mapping[str, Any],
    *,
    columns: int | None = None,
    signed: bool | None = None,
    labels: Iterable[Any] | None = None,
    title: str | None = None,
) -> Figure:
    """Grids side by side, one for each heading in `groups`.

    Args:
        columns: Tiles in a line. By default the grid is square.
        signed: Centre on zero and scale each tile by itself. By default, if any value is negative.
        labels: One for each tile.
    """
    arrays = {heading: _rows(x) for heading, x in groups.items()}
    first = next(iter(arrays.values()))
    columns = settings.check_count("columns", columns or math.ceil(math.sqrt(len(first))))
    images = _as_images(first)
    shape = 1 if images is None else math.ceil(len(first) / columns) * images.shape[1] / (columns * images.shape[2])
    width = float(np.clip(0.62 * columns, 3.6, 9))
    headings = bool(title) + any(arrays)
    figure = new_figure(width * len(arrays), min(width * shape, 16) + 0.3 * headings + 0.05, title)
    names = None if labels is None else [str(label) for label in labels]
    for axes, (heading, x) in zip(figure.subplots(1, len(arrays), squeeze=False)[0], arrays.items(), strict=True):
        _draw(axes, x, columns, signed, names)
        axes.set_title(heading, fontsize=11)
    return figure


def grid(x: Any, **options: Any) -> Figure:
    """Filters or samples, one tile for each row of `x`. Takes the options of `panels`."""
    return panels({"": x}, **options)


@literal_text
def reconstructions(x: Any, rebuilt: Any, *, count: int = 12, title: str | None = None) -> Figure:
    """The first `count` rows of `x` above their reconstructions: an array, or several by name."""
    named = {"Data": x, **(rebuilt if isinstance(rebuilt, Mapping) else {"Reconstruction": rebuilt})}
    data = _rows(checks.as_array(x)[:count])
    lines = np.stack([_rows(checks.as_array(rows)[:count]).reshape(data.shape) for rows in named.values()])
    images = _as_images(lines.reshape(-1, *data.shape[1:]))
    if images is None:
        return _reconstructed_profiles(lines.reshape(len(named), len(data), -1), list(named), title)
    tile_height = 0.7 * images.shape[1] / images.shape[2]
    figure = new_figure(0.7 * len(data) + 1.5, tile_height * len(named) + (0.5 if title else 0.15), title)
    axes, (low, high) = figure.subplots(), (data.min(), data.max())
    _draw(axes, ((images - low) / ((high - low) or 1)).clip(0, 1), len(data), False, None)
    axes.set_yticks((np.arange(len(named)) + 0.5) * (images.shape[1] + 1), list(named))
    axes.tick_params(length=0)
    figure.set_layout_engine("tight")
    return figure


def _reconstructed_profiles(lines: np.ndarray, names: list[str], title: str | None) -> Figure:
    spread = lines[0].std(axis=0)
    lines = ((lines - lines[0].mean(axis=0)) / np.where(spread > 0, spread, 1))[:, :6]
    figure = new_figure(8, 1.2 * lines.shape[1] + 1, title)
    for row, axes in enumerate(figure.subplots(lines.shape[1], sharex=True, squeeze=False)[:, 0]):
        drawn = [axes.plot(line[row], "." + ("--" if number else "-"))[0] for number, line in enumerate(lines)]
        axes.set_ylabel(f"row {row}")
        axes.locator_params("x", integer=True)
    figure.supxlabel("feature (each in units of its own spread)", fontsize=10)
    figure.legend(drawn, names, loc="outside right upper")
    return figure


@literal_text
def codes(points: Any, labels: Any = None, *, title: str | None = None) -> Figure:
    """A scatter plot of codes, or several by name. Codes wider than two show their two principal components."""
    named = points if isinstance(points, Mapping) else {"": points}
    figure = new_figure(5 * len(named) + 0.8, 5, title)
    labels = to_numpy(labels) if ops.is_tensor(labels) else labels
    classes, colours = np.unique(np.ravel([] if labels is None else labels), return_inverse=True)
    few = len(classes) <= _MOST_LEGEND_ENTRIES
    palette = matplotlib.colormaps["tab10" if len(classes) <= 10 else "tab20" if few else "viridis"]
    for axes, (heading, code) in zip(figure.subplots(1, len(named), squeeze=False)[0], named.items(), strict=True):
        code = np.asarray(checks.as_array(code, "points"), "float64")
        checks.check_has_rows(code.shape, "points")
        if labels is not None and len(colours) != len(code):
            raise ValueError(f"There are {len(code)} codes but {len(colours)} labels. Give one label for each.")
        plane, names = _plane(code)
        colour = "C0" if labels is None else palette(colours if few else colours / len(classes))
        axes.scatter(*plane.T, s=float(np.clip(20_000 / len(code), 2, 16)), c=colour, linewidths=0)
        axes.set(title=heading, xlabel=names[0], ylabel=names[1])
    if len(classes) and few:
        handles = [axes.scatter([], [], color=palette(number)) for number in range(len(classes))]
        figure.legend(handles, [str(name) for name in classes], loc="outside right center")
    return figure


def _plane(code: np.ndarray) -> tuple[np.ndarray, tuple[str, str]]:
    if code.shape[1] == 1:
        return np.column_stack([code, np.arange(len(code))]), ("code", "row")
    if code.shape[1] == 2:
        return code, ("code 0", "code 1")
    plane = (code - code.mean(axis=0)) @ principal_axes(code, 2)[0]
    return plane, (f"first component of {code.shape[1]} codes", "second component")


def decoded_grid(model: Model, points: Any, *, size: int = 15, title: str | None = None) -> Figure:
    """What `model.decode` makes of a grid over the quantiles of the 2-D codes `points`, laid out as in `codes`."""
    points = np.asarray(checks.as_array(points, "points"))
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"`points` must be two-dimensional codes, of shape (rows, 2). Received: {points.shape}")
    across, up = np.quantile(points, np.linspace(0.02, 0.98, settings.check_count("size", size, 2)), axis=0).T
    return grid(model.decode(np.stack(np.meshgrid(across, up[::-1]), axis=-1).reshape(-1, 2)), title=title)


@literal_text
def curves(histories: Any, metric: str = "loss", *, title: str | None = None) -> Figure:
    """A metric by epoch, with its validation curve. Takes what `fit` returns, or several histories by name."""
    histories = getattr(histories, "history", histories)
    nested = all(isinstance(getattr(value, "history", value), Mapping) for value in histories.values())
    histories = histories if nested else {"": histories}
    named = {name: found for name, value in histories.items() if (found := getattr(value, "history", value))}
    if not named or any(metric not in history for history in named.values()):
        logged = sorted({key for history in named.values() for key in history})
        raise ValueError(f"`metric` must be one that was logged: {logged}. Received: metric={metric!r}")
    figure = new_figure(max(3.4 * len(named), 5), 3.2, title)
    for axes, (name, history) in zip(figure.subplots(1, len(named), squeeze=False)[0], named.items(), strict=True):
        epochs = len(history[metric])
        for key, label in [(metric, "training"), (f"val_{metric}", "validation")]:
            if key in history:
                every = epochs // len(history[key])
                axes.plot(every * np.arange(1, len(history[key]) + 1), history[key], ".-", label=label)
        axes.set(title=name, xlabel="epoch", ylabel=metric)
        axes.locator_params("x", integer=True)
        axes.legend()
    return figure
