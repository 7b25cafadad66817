"""Pictures of a model as it trains."""

import functools
import io
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_dbn import plots, settings
from keras_dbn.core import inference
from keras_dbn.models import DeepBeliefNetwork, Model, Pretrainable, check_belief_network
from keras_dbn.plots.figure import png
from keras_dbn.visualizer import FeatureVisualizer, probe

__all__ = ["FeatureSnapshots"]

_SAMPLING_STEPS = 200


class FeatureSnapshots(keras.callbacks.Callback):
    """Writes features, samples and reconstructions as PNG files, then an animation of the features.

    ```python
    kd.greedy_pretrain([500, 100], x, callbacks=[kd.callbacks.FeatureSnapshots("runs/features", every=5)])
    ```

    Files go to `directory/<model name>/`, such as `features_0005.png` and `features.gif`, and replace those
    of the same name. Upper layers are drawn in input space. Training is the same with or without it.

    Args:
        directory: Where to write.
        every: Epochs between snapshots. The last epoch is always drawn.
        data: Rows to reconstruct. By default the first training rows; a stock Keras model has none.
        layer: The layer to draw in `fit`. By default the last one with weights.
        num_units: How many units to draw.
        tensorboard: Also write TensorBoard events to `directory`. Needs the `tensorboard` package.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        every: int = 1,
        *,
        data: Any = None,
        layer: int | str | None = None,
        num_units: int = 36,
        tensorboard: bool = False,
    ) -> None:
        super().__init__()
        self.directory, self.data, self.layer, self.tensorboard = Path(directory), data, layer, tensorboard
        self.every, self.num_units = settings.check_count("every", every), settings.check_count("num_units", num_units)
        self._next_members: list[Any] = []

    def set_stack(self, layers: Sequence[Pretrainable]) -> None:
        """`greedy_pretrain` calls this before each layer, with that layer and those below."""
        self._next_members = list(layers)

    def on_train_begin(self, logs: Any = None) -> None:
        self._members, self._next_members = self._next_members or [self.model], []
        self._folder = self.directory / settings.file_name(self.model.name)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._visualizer: FeatureVisualizer | None = None
        self._frames: list[Path] = []
        self._undrawn_epoch = 0
        self._events = _EventLog(self.directory) if self.tensorboard else None
        if self.model.built:
            self._index()  # a bad `layer` should fail before the first epoch, not after it

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._undrawn_epoch = epoch + 1
        if self._undrawn_epoch % self.every == 0:
            self._snapshot()

    def on_train_end(self, logs: Any = None) -> None:
        if self._undrawn_epoch:
            self._snapshot()
        if self._frames:
            first, *rest = (Image.open(io.BytesIO(path.read_bytes())) for path in self._frames)
            first.save(self._folder / "features.gif", save_all=True, append_images=rest, duration=400, loop=0)
        if self._events:
            self._events.close()

    def _index(self) -> int | str:
        layers = [layer for member in self._members for layer in probe.leaf_layers(member)]
        if self.layer is None or isinstance(self.model, Pretrainable):
            return max(index for index, layer in enumerate(layers) if layer.weights)
        probe.find_layer(layers, self.layer)
        return self.layer

    def _snapshot(self) -> None:
        epoch, self._undrawn_epoch = self._undrawn_epoch, 0
        title = f"{self.model.name}, epoch {epoch}"  # on JAX, reading `self.model` also brings its weights up to date
        first = self._members[0]
        data = first.trainer.examples if self.data is None and isinstance(first, Model) else self.data
        self._visualizer = visualizer = self._visualizer or FeatureVisualizer(self._members, data)
        index = self._index()
        units = range(min(self.num_units, visualizer.num_units(index)))
        if visualizer.is_table:
            figures = {"features": plots.responses(visualizer.responses(index, units), title=title)}
        else:
            figures = self._pictures(visualizer, index, units, data, title)
        for kind, figure in figures.items():
            path, image = self._folder / f"{kind}_{epoch:04d}.png", png(figure)
            path.write_bytes(image)
            if self._events:
                self._events.add(f"{self._folder.name}/{kind}", image, epoch)
        self._frames.append(self._folder / f"features_{epoch:04d}.png")

    def _pictures(self, visualizer: FeatureVisualizer, index: Any, units: range, data: Any, title: str) -> Any:
        optima = visualizer.legible(index, visualizer.standardize(visualizer.maximize(index, units, restarts=1)))
        figures, members = {"features": plots.grid(optima, signed=True, labels=units, title=title)}, self._members
        if settings.passes(check_belief_network, members):
            samples = DeepBeliefNetwork(members, name="snapshot").sample(36, _SAMPLING_STEPS, mean=True, seed=0)
            figures["samples"] = plots.grid(visualizer.standardize(np.asarray(samples, "float32")), title=title)
        if data is not None and all(isinstance(member, Model) for member in members):
            x = members[0].network.adapter.restore(next(inference.read(members[0].network, data).read(12, None)).x)
            x = x.reshape(-1, *visualizer.input_shape)
            codes = functools.reduce(lambda rows, member: member.encode(rows), members, x)
            rebuilt = functools.reduce(lambda rows, member: member.decode(rows), members[::-1], codes)
            figures["reconstructions"] = plots.reconstructions(x, rebuilt, title=title)
        return figures


class _EventLog:
    """TensorBoard's own writer, which works on every backend."""

    def __init__(self, directory: Path) -> None:
        try:
            from tensorboard.summary.writer.event_file_writer import EventFileWriter
        except ImportError:
            raise ImportError("`tensorboard=True` needs the package: pip install tensorboard") from None
        self._writer = EventFileWriter(str(directory))

    def add(self, tag: str, image: bytes, step: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        summary = {"value": [{"tag": tag, "image": {"encoded_image_string": image}}]}
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
