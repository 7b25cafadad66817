"""SavedModel, ONNX and LiteRT files."""

import contextlib
import functools
import os
import tempfile
from typing import Any

import keras
from keras import ops

from keras_dbn.backend import backend
from keras_dbn.core import Network, inference
from keras_dbn.saving import columns_export, files
from keras_dbn.units import Table


def export(model: keras.Model, network: Network, parts: list[str], filepath: Any, format: str, **kwargs: Any) -> None:
    """Exports a model of this package, whose `network` this is. It serves the first of `parts`.

    A SavedModel also has an endpoint for each of the others.
    """

    def signature(part: str) -> list[keras.InputSpec]:
        return [keras.InputSpec(shape=(None, *inference.shapes(network, part)[0]), dtype=network.dtype)]

    served = kwargs.pop("input_signature", None) or signature(parts[0])
    if format == "tf_saved_model" and not backend.exports_saved_model:
        advice = "Save the model as `.keras`, then load and export it there."
        raise ValueError(f"A SavedModel needs TensorFlow installed, and the tensorflow or jax backend. {advice}")
    with contextlib.ExitStack() as undo:
        if files.is_local(path := os.fspath(filepath)):
            path = str(undo.enter_context(files.staged(path)))
        if format != "tf_saved_model":
            x = keras.Input(batch_shape=served[0].shape, dtype=served[0].dtype)
            plain = keras.Model(x, model(x, part=parts[0]))
            # The ONNX and LiteRT runtimes cannot load bfloat16 products.
            for layer in (model, *model.layers):
                undo.callback(keras.Layer.dtype_policy.fset, layer, layer.dtype_policy)
            model.dtype_policy = model.variable_dtype
            plain(ops.zeros((1, *x.shape[1:]), x.dtype))  # Keras exports only what has been called
            plain.export(path, format, input_signature=served, **kwargs | {"verbose": False})
            return
        backend.keep_tensorflow_off_the_gpu()
        verbose, archive = kwargs.pop("verbose", None), keras.export.ExportArchive()
        archive.track(model)
        endpoints = {"serve": parts[0], **{part: part for part in parts[1:]}}
        for name, part in endpoints.items():
            inputs = served if name == "serve" else signature(part)
            archive.add_endpoint(name, functools.partial(inference.on_tensor, network, part=part), inputs, **kwargs)
        if not (network.schema and isinstance(network.levels[0].visible, Table)):
            archive.write_out(path, verbose=bool(verbose))
            return
        archive.write_out(scratch := undo.enter_context(tempfile.TemporaryDirectory()), verbose=False)
        columns_export.wrap(scratch, network.schema, endpoints, path)
