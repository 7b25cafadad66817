"""Keeps every use of an autoencoder on the same weights when Keras rebuilds a model.

Keras rebuilds a layer once for each Sequential slot or nested model that holds it, and tells it nothing
about the others. A clone would come back untied, and a saved file would not load.
"""

import inspect
from typing import Any

_REBUILDING_CALLS = {"clone_model", "deserialize_keras_object", "from_config"}


def rebuilt_so_far() -> dict[str, Any]:
    """A dictionary that lasts as long as the outermost load or clone in progress.

    Keras has no public hook for the start and end of one, so the dictionary lives in that call's frame.
    """
    frame, outermost = inspect.currentframe(), None
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] == "keras":
            if frame.f_code.co_name == "load_model":  # each file has weights of its own
                break
            if frame.f_code.co_name in _REBUILDING_CALLS:
                outermost = frame
        frame = frame.f_back
    return {} if outermost is None else outermost.f_locals.setdefault("_keras_dbn_rebuilt", {})
