"""Pretrains, unrolls and fine-tunes an autoencoder, and compares it with PCA."""

import argparse
import functools
import itertools
import json
import math
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

import keras_dbn as kd
from keras_dbn import settings
from keras_dbn.backend import backend
from keras_dbn.cli import errors
from keras_dbn.core import inference
from keras_dbn.saving import files

_SHOWN_UNITS = 16
_ABOVE_CONVOLUTIONS, _CONVOLUTION_EPOCHS = [256, 64], 3


def verbosity(options: argparse.Namespace) -> int:
    return 0 if options.quiet else 1 if sys.stdout.isatty() else 2


def widths_for(given: list[str] | None, features: int) -> list[int]:
    if given is None:
        code = int(np.clip(features // 8, min(2, features), 30))
        return [1000, 500, 250, 30] if features >= 500 else [max(64, 2 * features), max(32, features), code]
    words = " ".join(given).replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"--layers takes widths, as in `--layers 500 100 10`. Received: {' '.join(given)}")
    return [int(word) for word in words]


def _convolutions(shape: tuple[int, ...]) -> list[Any]:
    """For images over 32 pixels a side, layers that halve them until a side is at most 8."""
    if len(shape) not in (2, 3) or math.prod(shape[2:]) > 4 or min(shape[:2]) < 16 or max(shape[:2]) <= 32:
        return []
    halvings = math.ceil(math.log2(max(shape[:2]) / 8))
    return [kd.DenoisingConv2D(min(16 * 2**depth, 64), 4, 2, activation="relu") for depth in range(halvings)]


def _output_folder(out: Path | None, overwrite: bool) -> Path:
    if out is None:
        numbered = (Path("keras-dbn-results" + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
        return next(path for path in numbered if overwrite or not path.exists())
    if out.exists() and not out.is_dir():
        raise ValueError(f"{str(out)!r} is a file. Give --out a folder.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise ValueError(f"{str(out)!r} is not empty. Choose another --out, or pass --overwrite.")
    return out


def run(options: argparse.Namespace) -> None:
    out = _output_folder(options.out, options.overwrite)
    files.check_writable(out)
    if options.epochs != "auto":
        settings.check_count("--epochs", options.epochs)
    data = kd.datasets.load(options.data, options.image_size)
    verbose = verbosity(options)
    # An untrained level reads the data as the real one will, so unsuitable test rows are found before training.
    shape = kd.greedy_pretrain([1], data.x_train, 0, validation_data=data.x_test, verbose=0).row_shape
    features, convolutions = math.prod(shape), _convolutions(shape)
    widths = _ABOVE_CONVOLUTIONS if convolutions and not options.layers else widths_for(options.layers, features)

    layers, epochs, tied = list[Any](widths), options.pretrain_epochs, not options.untied
    if convolutions:
        layers = [*convolutions, *(kd.DenoisingDense(width, activation="relu") for width in widths[:-1]), widths[-1]]
        epochs = _CONVOLUTION_EPOCHS if epochs == "auto" else epochs  # a filter sees many patches in each pass
    model = kd.greedy_pretrain(layers, data.x_train, epochs, tied=tied, seed=options.seed, verbose=verbose)
    if verbose:
        print("Fine-tuning")
    history = model.fit(data.x_train, epochs=options.epochs, verbose=verbose)

    # Earlier results are replaced only once the new ones are complete.
    with files.staged(out / "summary.json") as path:
        summary = {"filters": [layer.filters for layer in convolutions], "layers": widths, "divisor": data.divisor}
        summary |= _write_results(model, history, data, path.parent)
        path.write_text(json.dumps(summary, indent=2) + "\n")
        # A deeper model may have left more pictures, and another backend an export.
        shutil.rmtree(out / "saved_model", ignore_errors=True)
        for old in (old for old in list(out.iterdir()) if re.fullmatch(r"features_\d+\.png", old.name)):
            old.unlink()

    units = "standardised features" if summary["standardized"] else "features"
    print(f"Test squared error, summed over {features} {units}, with a code of {widths[-1]}:")
    print(f"  autoencoder  {summary['autoencoder_error']:.4g}\n  PCA          {summary['pca_error']:.4g}")
    if data.divisor != 1:
        print(f"The model takes the data divided by {data.divisor:g}.")
    print(f"Results are in {out}")


def _write_results(model: kd.UnrolledAutoencoder, history: Any, data: kd.datasets.Data, folder: Path) -> dict[str, Any]:
    model.save(folder / "model.keras")
    if backend.exports_saved_model:
        model.export(folder / "saved_model")
    codes = model.encode(data.x_test)
    origins: dict[str, Any] = {"train_rows": data.train_rows, "test_rows": data.test_rows}
    np.savez(folder / "codes.npz", train=model.encode(data.x_train), test=codes, **origins)

    visualizer = kd.FeatureVisualizer(model, data.x_train[:10_000])
    compare = _compare_tables if model.schema else functools.partial(_compare_arrays, visualizer.standardize)
    rebuilt, pca_codes, (ours, theirs) = compare(model, data)
    figures = {"reconstructions": rebuilt}
    figures["codes"] = kd.plots.codes({"Autoencoder": codes, "PCA": pca_codes}, data.y_test)
    figures["curves"] = kd.plots.curves(model.pretraining.histories | {"fine-tuning": history})
    for index, block in enumerate(model.blocks):
        figures[f"features_{index}"] = visualizer.compare(index, range(min(_SHOWN_UNITS, block.units)))
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=120)
    standardized = bool(model.schema) or model.input_units.bounds is None
    return {"autoencoder_error": float(ours), "pca_error": float(theirs), "standardized": standardized}


def _compare_arrays(standardize: Any, model: kd.UnrolledAutoencoder, data: kd.datasets.Data) -> tuple[Any, ...]:
    """A figure of the reconstructions, PCA's test codes, and the errors of the model and of PCA."""
    # PCA works on the same standardised columns as the model, so that no one column decides the contest.
    train, test, ours = map(standardize, (data.x_train, data.x_test, model.predict(data.x_test)))
    codes, theirs = errors.by_pca(train.reshape(len(train), -1), test.reshape(len(test), -1), model.code_width)
    rebuilt = {"Autoencoder": ours, "PCA": theirs.reshape(test.shape)}
    found = [np.square(test - x).sum() / len(test) for x in rebuilt.values()]
    return kd.plots.reconstructions(test, rebuilt), codes, found


def _compare_tables(model: kd.UnrolledAutoencoder, data: kd.datasets.Data) -> tuple[Any, ...]:
    """As `_compare_arrays`, for frames."""
    schema: Any = model.schema
    train, test = schema.encode(data.x_train), schema.encode(data.x_test)
    codes, theirs = errors.table_by_pca(schema, train, test, model.code_width)
    rebuilt = {"Autoencoder": inference.as_numbers(model.network, test, "reconstruct"), "PCA": theirs}
    found = [np.nansum(errors.cell_errors(schema, test, x, train)) / len(test) for x in rebuilt.values()]
    frames = {"Data": data.x_test} | {name: schema.decode(x) for name, x in rebuilt.items()}
    return kd.plots.columns(frames), codes, found
