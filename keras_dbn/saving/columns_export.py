"""A SavedModel that takes a table's named columns."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_dbn.data import Column, Schema


def _is_text(column: Column) -> bool:
    return any(isinstance(label, str) for label in column.classes)


def _signature_names(names: list[str]) -> list[str]:
    """TensorFlow's allow only some characters."""
    plain = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") for name in names]
    return [one if one and plain.count(one) == 1 else f"{one or 'column'}_{place}" for place, one in enumerate(plain)]


def wrap(source: str, schema: Schema, parts: dict[str, str], target: str | os.PathLike[str]) -> None:
    """Writes the SavedModel at `source`, whose endpoints compute these `parts` of flat rows, with columns for rows."""
    import tensorflow as tf

    module, names = tf.Module(), [str(name) for name in schema.names]
    module.rows = tf.saved_model.load(source)
    lists = [[*map(str, one.classes)] if _is_text(one) else np.array(one.classes, float) for one in schema.used]
    labels = list(map(tf.constant, lists))

    def encoded(column: Column, classes: Any, cells: Any, unseen: float) -> Any:
        if not column.classes:
            return cells
        places = tf.unique(tf.concat([classes, cells], 0)).idx  # the classes keep their places, and new ones follow
        places = tf.cast(places[len(column.classes) :], "float64")
        places = tf.where(places < len(column.classes), places, tf.constant(unseen, "float64"))
        is_gap = tf.equal(cells, "") if _is_text(column) else tf.math.is_nan(cells)
        return tf.where(is_gap, tf.constant(np.nan, "float64"), places)

    def decoded(column: Column, classes: Any, values: Any) -> Any:
        values = tf.cast(values, "float64")
        values = tf.round(values / column.step) * column.step if column.step else values
        values = tf.clip_by_value(values, *column.bounds)
        return tf.gather(classes, tf.cast(values, "int64")) if column.classes else values

    def endpoint(inner: Callable[[Any], Any], part: str, spec: Any) -> Callable[[Any], Any]:
        def run(given: Any) -> Any:
            x, unseen = given, -1.0 if part.startswith("anomaly") else np.nan
            if part != "decode":
                cells: Sequence[Any] = [given[name] for name in names]
                x = tf.stack([encoded(*one, unseen) for one in zip(schema.used, labels, cells, strict=True)], axis=1)
            result = inner(tf.cast(x, spec.dtype))
            if part == "anomaly_by_column":
                return dict(zip(names, tf.unstack(result, len(names), axis=1), strict=True))
            if part not in ("decode", "reconstruct", "impute"):
                return result
            found = list(map(decoded, schema.used, labels, tf.unstack(result, len(names), axis=1)))
            if part == "impute":
                gaps = [tf.math.is_nan(encoded(*one, -1.0)) for one in zip(schema.used, labels, cells, strict=True)]
                found = list(map(tf.where, gaps, found, cells))
            return dict(zip(names, found, strict=True))

        kinds = ("string" if _is_text(column) else "float64" for column in schema.used)
        specs = (tf.TensorSpec([None], kind, name) for kind, name in zip(kinds, _signature_names(names), strict=True))
        columns = dict(zip(names, specs, strict=True))
        return tf.function(run, input_signature=[spec if part == "decode" else columns], autograph=False)

    for name, part in parts.items():
        (spec,) = module.rows.signatures[name].structured_input_signature[1].values()
        setattr(module, name, endpoint(getattr(module.rows, name), part, spec))
    signatures = {name: getattr(module, name) for name in parts}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)  # JAX's cannot be saved a second time
    tf.saved_model.save(module, os.fspath(target), signatures | {"serving_default": module.serve}, options)
