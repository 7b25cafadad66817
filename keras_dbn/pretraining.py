"""Greedy layer-wise pretraining."""

import contextlib
import copy
import dataclasses
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback, CSVLogger, EarlyStopping, ModelCheckpoint, ReduceLROnPlateau, TensorBoard

from keras_dbn import samplers, settings
from keras_dbn import units as unit_types
from keras_dbn.backend import noise
from keras_dbn.core import inference
from keras_dbn.data import RESIDENT_BYTES, DataStats, Rows, stats_of
from keras_dbn.models import Fitter, Pretrainable, RBMLayer, UnrolledAutoencoder, stacks, stream_limit
from keras_dbn.planning import Place, for_width
from keras_dbn.saving import backups
from keras_dbn.training import FitSettings

_SAMPLED_VALUES, _FEWEST_SAMPLED = 2**23, 100
_PATH_ATTRIBUTES = {ModelCheckpoint: "filepath", CSVLogger: "filename", TensorBoard: "log_dir"}


@dataclasses.dataclass
class Pretraining:
    """What `greedy_pretrain` trained. Available as `autoencoder.pretraining`; not saved with the model."""

    layers: list[Pretrainable]
    """The trained layers, from the input upwards."""
    histories: dict[str, dict[str, list[float]]]
    """For each layer's name, its metrics by epoch."""


def greedy_pretrain(
    layers: Iterable[int | Pretrainable],
    x: Any,
    epochs: int | str | Sequence[int | str] = 10,
    *,
    batch_size: int | Sequence[int | None] | None = None,
    optimizer: Any = None,
    validation_data: Any = None,
    validation_split: float = 0.0,
    sample_weight: Any = None,
    steps_per_epoch: int | None = None,
    shuffle: bool = True,
    callbacks: Sequence[Callback] | Callable[[Pretrainable], Sequence[Callback]] = (),
    tied: bool = True,
    visible: Any = "auto",
    columns: Any = None,
    observed: Any = None,
    seed: int | None = None,
    verbose: Any = "auto",
) -> UnrolledAutoencoder:
    """Trains each layer on the output of those below, and unrolls the stack into a compiled autoencoder.

    ```python
    autoencoder = kd.greedy_pretrain([1000, 500, 250, 30], x, epochs=10, seed=0)
    autoencoder.fit(x, epochs=50)
    ```

    Args:
        layers: Widths, RBMs and denoising layers, from the input upwards. Layers are trained in
            place; frozen ones are skipped. A width is an RBM trained by CD-1, linear if it is the top one.
        x: Anything that `RBMLayer.fit` takes. Datasets and memory maps are streamed for every layer.
        epochs: For all layers, or a list with one for each. So are `batch_size` and `optimizer`. "auto" is as
            in `fit` for a layer that you pass. A width only starts the autoencoder, and gets 1000 to 3000 updates.
        optimizer: Copied for each layer. By default a compiled layer keeps its own settings.
        callbacks: A list, or a function from a layer to its list. Each layer gets a fresh copy of Keras's
            own callbacks, with `layer_<index>` in their paths. With `BackupAndRestore`, a second run resumes.
        tied: Whether the decoder shares the encoder's kernels.
        visible: The input's unit type when the first layer is a width. "auto" is as in `RBMLayer`, but a frame of
            numbers alone is read like an array, not as a table.
        columns: The kinds of a frame's columns, as in `RBMLayer`.
        seed: Seeds the autoencoder and every new layer that has no seed of its own.

    The other arguments are those of `fit`.
    """
    listed, callbacks = stacks.widths_or_layers(layers), callbacks or ()
    seed = None if seed is None else noise.resolve_seed(seed)
    layer_epochs = _per_layer("epochs", epochs, len(listed))
    layer_epochs = [one if one == "auto" else settings.check_count("epochs", one, 0) for one in layer_epochs]
    batch_sizes = _per_layer("batch_size", batch_size, len(listed))
    batch_sizes = [None if size is None else settings.check_count("batch_size", size) for size in batch_sizes]
    optimizers = [keras.optimizers.get(given) for given in _per_layer("optimizer", optimizer, len(listed))]

    trained = _make_layers(listed, visible, seed)
    if columns is not None:
        trained[0].columns = columns
    reader = dataclasses.replace(Fitter(trained[0], trained[:1]).reader(), takes_targets=False)
    rows, validation = reader.read_split((x, None, sample_weight, observed), validation_data, validation_split)
    stacks.check_shapes(trained, rows.shape)
    backup = None if callable(callbacks) else backups.find(callbacks)
    # Only what is read of a stream depends on these. Each layer's `fit` makes the plan that it trains by.
    reading = FitSettings(batch_sizes[0] or rows.batch_size, 0, steps_per_epoch)
    backups.claim([backup], rows, stream_limit(rows, reading))

    histories: dict[str, dict[str, list[float]]] = {layer.name: {} for layer in trained}
    for index, layer in enumerate(trained):
        finished = backup and Path(backup.backup_dir, f"layer_{index}.weights.h5")
        # Upper layers learn from the rows as the first has read them, without outliers.
        rows, validation, *_ = Fitter(layer, [layer]).prepare(rows, validation, reading)
        if finished and finished.exists():
            with _compiled(layer, optimizers[index]):
                layer.trainer.build_optimizer()
                layer.load_weights(finished)
        elif layer.trainable and layer_epochs[index]:
            if verbose:
                print(f"Layer {index + 1}/{len(trained)}: {layer.name}, {layer.code_width} units", flush=True)
            own = callbacks(layer) if callable(callbacks) else _callbacks_for(callbacks, index)
            for callback in own:
                if hasattr(callback, "set_stack"):
                    callback.set_stack(trained[: index + 1])
            options: Any = {"validation_data": validation, "shuffle": shuffle, "steps_per_epoch": steps_per_epoch}
            with _compiled(layer, optimizers[index]):
                history = layer.fit(rows, None, batch_sizes[index], layer_epochs[index], verbose, own, **options)
                histories[layer.name] = history.history
                if finished:
                    layer.save_weights(finished)
        layer.place = dataclasses.replace(layer.place, is_width=False)  # from here on it is the user's to fit
        if layer is not trained[-1]:
            rows = dataclasses.replace(_encoded(rows, layer), stats=_encoded_stats(rows.stats, layer))
            validation = validation and _encoded(validation, layer)
    if backup and backup.delete_checkpoint:
        _delete_backup(Path(backup.backup_dir), len(trained))

    chooses_units = isinstance(listed[0], int) and visible == "auto"
    autoencoder = UnrolledAutoencoder(trained, tied, "auto" if chooses_units else None, seed)
    autoencoder.pretraining, autoencoder.plan = Pretraining(trained, histories), trained[0].plan
    autoencoder.compile()
    return autoencoder


def _per_layer(argument: str, value: Any, depth: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * depth
    if len(value) != depth:
        raise ValueError(f"`{argument}` needs one value, or one for each of {depth} layers. Received: {value}")
    return list(value)


def _make_layers(listed: list[Any], visible: Any, seed: int | None) -> list[Pretrainable]:
    layers: list[Pretrainable] = []
    for index, layer in enumerate(listed):
        if isinstance(layer, int):
            units = for_width(layers[-1].hidden if layers else visible, index, len(listed))
            sampler = samplers.CD(sample_visible=False) if unit_types.get(units[0], "visible").generates else None
            layer = RBMLayer(layer, *units, sampler, learn_variance=False, dtype=stacks.dtype_policy(listed))
            layer.place = Place(is_width=True)
        if not isinstance(layer, Pretrainable):
            raise ValueError(f"`layers[{index}]` cannot be pretrained. Pass an RBM or a denoising layer.")
        if layer.seed is None and not layer.built:
            layer.seed = stacks.layer_seed(seed, index)
        layers.append(layer)
    stacks.link(layers)
    return layers


def _encoded(rows: Rows, layer: Pretrainable) -> Rows:
    """The layer's codes of these rows: computed now if they fit in memory, and otherwise on every pass."""
    network, is_as_stored = layer.network, rows.has_gaps == np.isnan(layer.visible.absent)
    if rows.sparse and is_as_stored and len(rows.sparse.weight) * layer.code_width * 4 <= RESIDENT_BYTES:
        return Rows.from_table(rows.sparse._replace(x=inference.on_rows(network, "encode", rows)), layer.code_shape)
    return rows.mapped(lambda x: inference.on_rows(network, "encode", Rows.from_array(x)), layer.code_shape)


def _encoded_stats(stats: DataStats, layer: Pretrainable) -> DataStats | None:
    """The statistics of the layer's codes, from those of the sample alone: codes need no checking pass."""
    order = np.random.default_rng(0).permutation(len(stats.sample.x))
    sample = stats.sample.select(np.sort(order[: max(_SAMPLED_VALUES // layer.code_width, _FEWEST_SAMPLED)]))
    if not sample.weight.any():
        return None
    return stats_of(_encoded(Rows.from_table(sample, stats.shape), layer))._replace(num_rows=stats.num_rows)


@contextlib.contextmanager
def _compiled(layer: Pretrainable, optimizer: keras.Optimizer | None) -> Iterator[None]:
    """Compiles the layer for pretraining only, unless the user has compiled it."""
    was_compiled = layer.compiled
    if optimizer is not None or not was_compiled:
        options = keras.saving.deserialize_keras_object(layer.get_compile_config())
        options.pop("optimizer_built", None)
        with layer.trainer.replicas.scope():
            options["optimizer"] = "auto" if optimizer is None else optimizer.from_config(optimizer.get_config())
        layer.compile(**options)
    try:
        yield
    finally:
        if not was_compiled:
            layer.uncompile()


def _callbacks_for(callbacks: Sequence[Callback], index: int) -> list[Callback]:
    """Keras's callbacks remember a best value or own a path, so each layer gets copies. Others are shared."""
    own, name = [], f"layer_{index}"
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            folder = str(Path(callback.backup_dir, name))
            callback = keras.callbacks.BackupAndRestore(folder, callback.save_freq, callback.double_checkpoint, False)
        elif isinstance(callback, (*_PATH_ATTRIBUTES, EarlyStopping, ReduceLROnPlateau)):
            callback = copy.copy(callback)
        for kind, attribute in _PATH_ATTRIBUTES.items():
            if isinstance(callback, kind):
                path = Path(getattr(callback, attribute))
                in_folder = path / name if attribute == "log_dir" else path.with_name(f"{name}_{path.name}")
                setattr(callback, attribute, str(in_folder))
        own.append(callback)
    return own


def _delete_backup(folder: Path, count: int) -> None:
    """Removes only what pretraining wrote."""
    for index in range(count):
        shutil.rmtree(folder / f"layer_{index}", ignore_errors=True)
        (folder / f"layer_{index}.weights.h5").unlink(missing_ok=True)
    backups.release(folder)
