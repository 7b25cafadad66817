"""SavedModel, ONNX and LiteRT files."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import ops

from keras_dbn.backend import backend
from keras_dbn.core import inference
from keras_dbn.core.network import Network
from keras_dbn.saving import columns_export, files
from keras_dbn.units import Table


@contextlib.contextmanager
def _at_full_precision(model: keras.Model) -> Iterator[None]:
    """For the ONNX and LiteRT runtimes, which cannot load bfloat16 products."""
    layers = [model, *model.layers]
    policies = [layer.dtype_policy for layer in layers]
    model.dtype_policy = model.variable_dtype
    try:
        yield
    finally:
        for layer, policy in zip(layers, policies, strict=True):
            layer.dtype_policy = policy


def export(
    model: keras.Model, network: Network, parts: Sequence[str], filepath: Any, format: str, **kwargs: Any
) -> None:
    """Exports a model of this package, whose `network` this is. It serves the first of `parts`.

    A SavedModel also has an endpoint for each of the others.
    """

    def signature(part: str) -> list[keras.InputSpec]:
        return [keras.InputSpec(shape=(None, *inference.shapes(network, part)[0]), dtype=network.dtype)]

    served = kwargs.pop("input_signature", None) or signature(parts[0])
    if format == "tf_saved_model" and not backend.exports_saved_model:
        raise ValueError(
            "A SavedModel needs TensorFlow installed, and the tensorflow or jax backend. "
            "Save the model as `.keras`, then load and export it there."
        )
    if files.is_local(filepath):
        Path(filepath).parent.mkdir(parents=True, exist_ok=True)
    with files.staged(filepath) if files.is_local(filepath) else contextlib.nullcontext(filepath) as path:
        if format != "tf_saved_model":
            x = keras.Input(batch_shape=served[0].shape, dtype=served[0].dtype)
            plain = keras.Model(x, model(x, part=parts[0]))
            with _at_full_precision(model):
                plain(ops.zeros((1, *x.shape[1:]), x.dtype))  # Keras exports only what has been called
                plain.export(os.fspath(path), format, input_signature=served, **kwargs | {"verbose": False})
            return
        backend.keep_tensorflow_off_the_gpu()
        verbose, archive = kwargs.pop("verbose", None), keras.export.ExportArchive()
        archive.track(model)
        endpoints = {"serve": parts[0], **{part: part for part in parts[1:]}}
        for name, part in endpoints.items():
            inputs = served if name == "serve" else signature(part)
            archive.add_endpoint(name, functools.partial(inference.on_tensor, network, part=part), inputs, **kwargs)
        if not (network.schema and isinstance(network.levels[0].visible, Table)):
            archive.write_out(os.fspath(path), verbose=bool(verbose))
            return
        with tempfile.TemporaryDirectory() as scratch:
            archive.write_out(scratch, verbose=False)
            columns_export.wrap(scratch, network.schema, endpoints, path)
