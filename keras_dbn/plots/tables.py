"""Pictures of tables, by column name."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from keras_dbn import settings
from keras_dbn.data import Column, as_pandas
from keras_dbn.planning import describe_column
from keras_dbn.plots.figure import literal_text, new_figure

_MOST_PANELS, _MOST_BARS, _BINS = 64, 10, 20


def _short(label: Any, width: int) -> str:
    text = f"{label:.6g}" if isinstance(label, float) else str(label).removesuffix(" 00:00:00")
    return text if len(text) <= width else text[: width // 2 - 1] + "…" + text[-(width // 2) :]


def _panels(count: int, across: int, size: tuple[float, float], title: str | None) -> tuple[Figure, list[Any]]:
    if not 0 < count <= _MOST_PANELS:
        raise ValueError(f"A figure can show 1 to {_MOST_PANELS} panels. Received: {count}. Select some columns.")
    across = min(across, count)
    down = math.ceil(count / across)
    figure = new_figure(size[0] * across, size[1] * down + 0.4, title)
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


@literal_text
def responses(effects: pd.DataFrame, *, count: int = 8, title: str | None = None) -> Figure:
    """For each unit of `FeatureVisualizer.responses`, the `count` values that move it most."""
    settings.check_count("count", count)
    figure, panels = _panels(effects.shape[1], 3, (4.4, 0.2 * count + 0.6), title)
    for axes, unit in zip(panels, effects, strict=True):
        own = effects[unit]
        shown = own.iloc[np.argsort(-own.abs().to_numpy())[:count]].sort_values()
        names = [f"{_short(name, 20)} = {_short(value, 18)}" for name, value in shown.index]
        axes.barh(range(len(shown)), shown, color=np.where(shown > 0, "C3", "C0"), tick_label=names)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.tick_params(labelsize=8)
        axes.set_title(f"Unit {unit}", fontsize=10)
    figure.supxlabel("change in the unit's input", fontsize=9)
    return figure


@literal_text
def columns(real: Any, synthetic: Any = None, *, title: str | None = None) -> Figure:
    """Each column's distribution in a real and a synthetic frame, or in several frames by name."""
    named = real if isinstance(real, Mapping) else {"Real": real, "Synthetic": synthetic}
    frames = {name: as_pandas(frame) for name, frame in named.items() if frame is not None}
    first = next(iter(frames.values()))
    shared = [name for name in first if all(name in frame for frame in frames.values())]
    described = {name: one for name in shared if (one := describe_column(first[name], None, False)).kind != "ignored"}
    figure, panels = _panels(len(described), 4, (3.3, 2.3), title)
    for axes, (name, column) in zip(panels, described.items(), strict=True):
        values = [found[~np.isnan(found)] for found in (column.encode(frame[name]) for frame in frames.values())]
        (_bars if column.classes or len(np.unique(values[0])) <= _MOST_BARS else _histograms)(axes, column, values)
        axes.set_title(_short(name, 32), fontsize=10)
        axes.tick_params(labelsize=7)
    handles = [panels[0].fill([], [], f"C{number}")[0] for number in range(len(frames))]
    figure.legend(handles, [str(name) for name in frames], loc="outside lower center", ncols=len(frames))
    figure.supylabel("share of rows", fontsize=9)
    return figure


def _bars(axes: Any, column: Column, values: list[np.ndarray]) -> None:
    distinct, counts = np.unique(values[0], return_counts=True)
    shown, width = distinct[np.sort(np.argsort(-counts, kind="stable")[:_MOST_BARS])], 0.8 / len(values)
    for number, own in enumerate(values):
        shares = [np.isclose(own, value, 1e-9, 0).sum() / max(1, len(own)) for value in shown]
        axes.bar(np.arange(len(shown)) - 0.4 + (number + 0.5) * width, shares, width, color=f"C{number}")
    names = [_short(label, 16) for label in column.decode(shown)]
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if sum(map(len, names)) > 28 else {}
    axes.set_xticks(range(len(shown)), names, **slanted)


def _histograms(axes: Any, column: Column, values: list[np.ndarray]) -> None:
    low, high = np.quantile(values[0], [0.002, 0.998])
    width = (high - low) / _BINS or 1
    # Or bins would hold unequal numbers of steps.
    width = math.ceil(width / column.step) * column.step if column.step else width
    edges = np.arange(low - column.step / 2, high + width, width) if high > low else np.array([low - 0.5, low + 0.5])
    for number, own in enumerate(values):
        shares = np.histogram(own.clip(low, high), edges)[0] / max(1, len(own))
        axes.stairs(shares, edges, color=f"C{number}", fill=not number, alpha=1 if number else 0.6, linewidth=1.4)
    axes.locator_params("x", nbins=4)
    if column.kind == "date":
        ticks = np.linspace(low, high, 3)
        axes.set_xticks(ticks, [str(label)[:10] for label in column.decode(ticks)])
