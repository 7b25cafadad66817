"""`impute`, `score`, `sample` and `encode`: one table in, and one out."""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

import keras_dbn as kd
from keras_dbn import settings
from keras_dbn.cli import errors
from keras_dbn.cli.autoencoder import verbosity, widths_for
from keras_dbn.core import inference
from keras_dbn.data import Schema, as_pandas
from keras_dbn.datasets.tables import SUFFIXES, read_sheet
from keras_dbn.datasets.writing import write_table
from keras_dbn.models import Model
from keras_dbn.saving import files

_HIDDEN_SHARE, _MOST_HIDDEN_CELLS = 0.05, 10_000
_UNITS = 128


def _impute(model: kd.RBMLayer, frame: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Fills a table's gaps, and keeps every other cell."""
    filled = model.impute(frame)
    print(f"Filled {(frame.isna() & filled.notna()).to_numpy().sum():,} cells.")
    return filled


def _score(model: Model, frame: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Adds how unusual each row is, and its oddest column."""
    parts = model.anomaly_score(frame, by_column=True)
    return _joined(frame, pd.DataFrame({"anomaly_score": parts.sum(axis=1), "oddest_column": parts.idxmax(axis=1)}))


def _sample(model: kd.RBMLayer, frame: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Draws synthetic rows like the table's."""
    given, columns = {}, {str(column.name): column for column in model.schema.used}
    for name, text in options.given:
        if name not in columns:
            raise ValueError(f"--given names {name!r}, but the model's columns are {list(columns)}.")
        labels = {str(one).lower() if isinstance(one, bool) else str(one): one for one in columns[name].classes}
        label = labels.get(text, labels.get(text.lower(), text))
        given[columns[name].name] = float(text) if columns[name].kind == "number" else label
    return model.sample(options.rows or len(frame), given=given or None, seed=options.seed)


def _encode(model: Model, frame: pd.DataFrame, options: argparse.Namespace) -> pd.DataFrame:
    """Adds a few numbers that sum up each row."""
    return _joined(frame, pd.DataFrame(model.encode(frame), frame.index).add_prefix("code_"))


JOBS = {"impute": _impute, "score": _score, "sample": _sample, "encode": _encode}


def _joined(frame: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
    while set(added) & set(frame):
        added = added.add_suffix("_new")
    return pd.concat([frame, added], axis=1)


def run(options: argparse.Namespace) -> None:
    options.out = options.out or options.table.with_name(f"{options.table.name.split('.')[0]}_{options.job}.csv")
    _check_targets(options)
    if options.job == "sample" and options.rows is not None:
        settings.check_count("--rows", options.rows)
    sheet = read_sheet(options.table, options.separator, options.decimal, options.header, options.encoding)
    frame, kinds = sheet.frame, dict(options.column)
    if options.model:
        model = _loaded(options.model, options.job)
        for label, column in zip(model.schema.labels_in(frame), model.schema.used, strict=True):
            if sheet.cells is not None and any(isinstance(one, str) for one in column.classes):  # such as postcodes
                frame[label] = sheet.cells[label].where(frame[label].notna())
        hidden = _hidden_cells(model.schema, frame, options.seed)
    else:
        model, hidden = _trained(frame, kinds, options)
    caveat = "" if options.model is None else ", though the model may have trained on them"
    _report(model, model.schema, frame, hidden, caveat)
    if options.save_model:
        model.save(options.save_model)
    result = JOBS[options.job](model, frame, options)
    write_table(as_pandas(result), options.out, sheet, keeps_rows=options.job != "sample")
    print(f"Wrote {len(result):,} rows to {options.out}")


def _check_targets(options: argparse.Namespace) -> None:
    if not options.out.name.lower().removesuffix(".gz").endswith(SUFFIXES):
        raise ValueError(f"--out must end in one of {SUFFIXES}. Received: {str(options.out)!r}")
    if options.save_model and options.save_model.suffix != ".keras":
        raise ValueError(f"--save-model must end in .keras. Received: {str(options.save_model)!r}")
    for path in filter(None, (options.out, options.save_model)):
        if path.exists() and any(path.samefile(given) for given in filter(None, (options.table, options.model))):
            raise ValueError(f"{str(path)!r} is an input, which is never replaced. Choose another name.")
        if path.is_dir():
            raise ValueError(f"{str(path)!r} is a folder. Name a file.")
        if path.exists() and not options.overwrite:
            raise ValueError(f"{str(path)!r} exists. Choose another name, or pass --overwrite.")
        files.check_writable(path.parent)


def _loaded(path: Path, job: str) -> Any:
    model = keras.saving.load_model(path)
    if getattr(model, "schema", None) is None:
        raise ValueError(f"{str(path)!r} holds no model of a table. Make one with --save-model.")
    if job in ("impute", "sample") and not isinstance(model, kd.RBMLayer):
        raise ValueError(f"`{job}` needs an RBM, and {str(path)!r} holds none. Make one with `{job} --save-model`.")
    return model


def _hidden_cells(schema: Schema, frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """True for a few known cells of the model's columns."""
    known = frame[schema.labels_in(frame)].notna()
    share = min(_HIDDEN_SHARE, _MOST_HIDDEN_CELLS / max(1, known.to_numpy().sum()))
    return (known & (np.random.default_rng(seed).random(known.shape) < share)).reindex_like(frame).eq(True)


def _trained(frame: pd.DataFrame, kinds: dict[str, Any], options: argparse.Namespace) -> tuple[Any, pd.DataFrame]:
    """The model, and the cells that it has not learned from."""
    verbose = verbosity(options)
    rbm = kd.RBMLayer(_UNITS, "table", sampler="masked", columns=kinds, seed=options.seed)
    rbm.fit(frame, epochs=0, verbose=0)  # the columns' classes and ranges come from all cells
    hidden = _hidden_cells(rbm.schema, frame, options.seed)
    model: Model = rbm
    if options.job == "encode":
        widths = widths_for(options.layers, len(rbm.schema.used))
        first = kd.RBMLayer(widths[0], rbm.visible, "bernoulli" if widths[1:] else "gaussian", "cd", schema=rbm.schema)
        brief: dict[str, Any] = {"epochs": 3, "steps_per_epoch": 300, "verbose": 0}
        model = kd.greedy_pretrain([first, *widths[1:]], frame, observed=~hidden, seed=options.seed, **brief)
    model.fit(frame, observed=~hidden, epochs=options.epochs, verbose=verbose)
    return model, hidden


def _report(model: Model, schema: Schema, frame: pd.DataFrame, hidden: pd.DataFrame, caveat: str) -> None:
    truth, mask = schema.encode(frame), hidden[schema.labels_in(frame)].to_numpy()
    gappy, mask = np.where(mask, np.nan, truth), mask & ~np.isnan(truth)
    if not mask.any():
        return
    rows = mask.any(axis=1)
    ours = schema.encode(schema.decode(inference.as_numbers(model.network, gappy[rows], "impute")))
    is_class = np.array([bool(column.classes) for column in schema.used])
    found = [errors.cell_errors(schema, truth[rows], guess, truth) for guess in (ours, errors.usual_row(schema, gappy))]
    print(f"On {mask.sum():,} held-out cells{caveat}:")
    if (cells := mask[rows] & ~is_class).any():
        model_error, plain = (np.sqrt(one[cells].mean()) for one in found)
        print(f"  numbers are off by {model_error:.2f} of their spread (column means: {plain:.2f})")
    if (cells := mask[rows] & is_class).any():
        print("  {:.1%} of classes are wrong (commonest class: {:.1%})".format(*(one[cells].mean() for one in found)))
