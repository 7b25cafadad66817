"""Writing models: the saved format's version, whole files, and exports."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import ops

from keras_dbn.backend import backend
from keras_dbn.models import columns_export
from keras_dbn.units import Table

FORMAT_VERSION = 2


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this keras_dbn reads up to format "
            f"{FORMAT_VERSION}. Upgrade keras_dbn."
        )


def write_whole(write: Callable[..., None], filepath: Any, overwrite: bool, **kwargs: Any) -> None:
    """Calls Keras's `write`. Over an existing file it goes to a folder beside that first, then takes its place."""
    if not overwrite or not isinstance(filepath, str | os.PathLike) or not os.path.isfile(filepath):
        write(filepath, overwrite=overwrite, **kwargs)
        return
    target = Path(filepath).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        staged = Path(scratch, Path(filepath).name)
        write(staged, **kwargs)
        for path in list(Path(scratch).iterdir()):  # weights may come in shards
            shutil.copymode(target, path)
            path.replace(target if path == staged else target.with_name(path.name))


@contextlib.contextmanager
def _at_full_precision(levels: Sequence[keras.Layer]) -> Iterator[None]:
    """For the ONNX and LiteRT runtimes, which cannot load bfloat16 products."""
    policies = [level.dtype_policy for level in levels]
    for level in levels:
        level.dtype_policy = level.variable_dtype
    try:
        yield
    finally:
        for level, policy in zip(levels, policies, strict=True):
            level.dtype_policy = policy


def export(
    model: Any, face: keras.Model, served: str, others: Sequence[str], filepath: Any, format: str, **kwargs: Any
) -> None:
    """Exports `face`, which is `model` or a view of it that computes the part `served`."""
    model._require_built()

    def signature(part: str) -> list[keras.InputSpec]:
        return [keras.InputSpec(shape=(None, *model._inference.shapes(part)[0]), dtype=model.variable_dtype)]

    served_signature = kwargs.pop("input_signature", None) or signature(served)
    if format != "tf_saved_model":
        x = keras.Input(batch_shape=served_signature[0].shape, dtype=served_signature[0].dtype)
        plain = keras.Model(x, face(x))
        with _at_full_precision(model._levels()):
            plain(ops.zeros((1, *x.shape[1:]), x.dtype))  # Keras exports only what has been called
            plain.export(os.fspath(filepath), format, input_signature=served_signature, **kwargs)
        return
    if not backend.exports_saved_model:
        raise ValueError(
            "A SavedModel needs TensorFlow installed, and the tensorflow or jax backend. "
            "Save the model as `.keras`, then load and export it there."
        )
    backend.keep_tensorflow_off_the_gpu()
    verbose = kwargs.pop("verbose", None)
    archive = keras.export.ExportArchive()
    archive.track(model)
    parts = {"serve": served, **{part: part for part in others}}
    for name, part in parts.items():
        inputs = served_signature if name == "serve" else signature(part)
        archive.add_endpoint(name, functools.partial(model._inference.compute, part=part), inputs, **kwargs)
    if not (model.schema and isinstance(model.input_units, Table)):
        archive.write_out(os.fspath(filepath), verbose=bool(verbose))
        return
    with tempfile.TemporaryDirectory() as scratch:
        archive.write_out(scratch, verbose=False)
        columns_export.wrap(scratch, model.schema, parts, filepath)
