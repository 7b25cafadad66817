"""What every figure shares."""

import functools
import io
from collections.abc import Callable
from typing import ParamSpec

import matplotlib
from matplotlib.figure import Figure

Arguments = ParamSpec("Arguments")


def literal_text(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Keeps matplotlib from reading `$` in a name or label as mathematics."""

    @functools.wraps(draw)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}):
            return draw(*args, **kwargs)

    return wrapper


def new_figure(width: float, height: float, title: str | None) -> Figure:
    figure = Figure((width, height), layout="constrained")
    # A figure made without pyplot is otherwise not displayed in a notebook.
    figure._repr_png_ = functools.partial(png, figure)  # type: ignore[attr-defined]
    if title:
        figure.suptitle(title)
    return figure


def png(figure: Figure) -> bytes:
    """The figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
