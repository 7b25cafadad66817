"""Pictures of aligned sequences."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from keras_dbn.planning import find_schema
from keras_dbn.plots.figure import literal_text, new_figure

_MOST_STATES, _MOST_POINTS, _MOST_LOGOS = 10_000, 200_000, 16
_FAMILIES = {"KRH": "C0", "DE": "C3", "STNQ": "C2", "C": "C8", "GP": "C1", "FWY": "C4", "-": "C7"}
_COLOURS = {letter: colour for letters, colour in _FAMILIES.items() for letter in letters}


def site_statistics(frame: Any, like: Any, weights: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Each class's frequency at each site, and the covariance of each pair of classes at two different sites."""
    schema = find_schema(like, dict.fromkeys(like.columns, "category"))
    sizes = [len(column.classes) for column in schema.used]
    if sum(sizes) > _MOST_STATES:
        raise ValueError(f"Pairs are compared for at most {_MOST_STATES:,} classes in all. Select some sites.")
    sites, classes = np.repeat(range(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
    marks = (schema.encode(frame)[:, sites] == classes).astype("float32")
    share = np.ones(len(marks), "float32") if weights is None else np.asarray(weights, "float32")
    share = share / share.sum()
    single = share @ marks
    return single, ((marks.T * share) @ marks - np.outer(single, single))[sites[:, None] < sites]


@literal_text
def statistics(real: Any, synthetic: Any, *, sample_weight: Any = None, title: str | None = None) -> Figure:
    """One- and two-site statistics of a frame of samples against those of the data. `sample_weight` is the data's."""
    figure, names = new_figure(9, 4.5, title), ("Frequencies at one site", "Covariances between two sites")
    both = zip(site_statistics(real, real, sample_weight), site_statistics(synthetic, real), strict=True)
    for axes, name, (x, y) in zip(figure.subplots(1, 2), names, both, strict=True):
        shown = np.argsort(-np.abs(x) - np.abs(y))[:_MOST_POINTS]  # the rest lie under these, at the origin
        axes.scatter(x[shown], y[shown], s=5, linewidths=0, rasterized=True)
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
        axes.set(title=f"{name}: r = {np.corrcoef(x, y)[0, 1]:.3f}", xlabel="data", ylabel="samples")
    return figure


@literal_text
def letters(effects: pd.DataFrame, *, title: str | None = None) -> Figure:
    """Each unit of `FeatureVisualizer.responses` by its strongest letters. Those above excite it; gaps are grey."""
    from matplotlib.collections import PathCollection
    from matplotlib.textpath import TextPath
    from matplotlib.transforms import Bbox, BboxTransform

    if effects.shape[1] > _MOST_LOGOS:
        raise ValueError(f"A figure can show at most {_MOST_LOGOS} units. Received: {effects.shape[1]}. Select some.")
    places, sites = pd.factorize(effects.index.get_level_values(0))
    residues = [str(label) for label in effects.index.get_level_values(1)]
    glyphs = {text: TextPath((0, 0), text, prop={"weight": "bold", "family": "monospace"}) for text in set(residues)}  # type: ignore[arg-type]
    extents = {text: glyph.get_extents() for text, glyph in glyphs.items()}
    figure = new_figure(float(np.clip(0.2 * len(sites), 5, 40)) + 1, 1.6 * effects.shape[1] + 0.5, title)
    for axes, unit in zip(figure.subplots(effects.shape[1], squeeze=False)[:, 0], effects, strict=True):
        heights = (effects[unit] - effects[unit].groupby(places).transform("mean")).to_numpy()
        reached, paths, colours = np.zeros((len(sites), 2)), [], []
        for row in np.argsort(np.abs(heights))[-max(len(sites), 20) :]:
            place, height, text = places[row], heights[row], residues[row]
            start = reached[place, int(height > 0)]
            reached[place, int(height > 0)] += height
            box = Bbox.from_bounds(place - 0.45, start + min(height, 0), 0.9, abs(height))
            paths.append(BboxTransform(extents[text], box).transform_path(glyphs[text]))
            colours.append(_COLOURS.get(text, "black"))
        axes.add_collection(PathCollection(paths, facecolors=colours, linewidths=0, transform=axes.transData))
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set(xlim=(-1, len(sites)), ylim=(1.05 * reached.min() - 1e-6, 1.05 * reached.max()), ylabel=f"Unit {unit}")
        axes.set_xticks(range(4, len(sites), 5), [str(site) for site in sites[4::5]], fontsize=8)
    figure.supxlabel("site", fontsize=10)
    return figure
