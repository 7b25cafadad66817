"""Writes tables whole, and so that a spreadsheet shows their text as text."""

from pathlib import Path

import pandas as pd

from keras_dbn.datasets.tables import FORMULA, Sheet
from keras_dbn.saving.files import staged


def _text(values: pd.Series, decimal: str) -> pd.Series:
    text = values.astype(str)
    if values.dtype.kind == "f":
        text = text.str.removesuffix(".0").str.replace(".", decimal)
    return text.where(values.notna(), "")


def write_table(frame: pd.DataFrame, path: Path, like: Sheet, keeps_rows: bool = True) -> None:
    """In the form of the sheet `like`. If it `keeps_rows`, that sheet's cells keep their spelling, gaps apart."""
    if path.suffix.lower() == ".parquet":
        with staged(path) as scratch:
            frame.to_parquet(scratch)
        return
    cells = pd.DataFrame({name: _text(frame[name], like.decimal) for name in frame})
    if keeps_rows and like.cells is not None:
        for name in like.cells:
            cells[name] = cells[name].where(like.frame[name].isna() & frame[name].notna(), like.cells[name])

    def guarded(text: pd.Series) -> pd.Series:
        return text.mask(text.str.match(FORMULA), "'" + text)

    has_new_names = not set(frame) <= set(like.frame)
    header = list(guarded(pd.Series(cells.columns.astype(str)))) if like.has_header or has_new_names else False
    tabbed = ".tsv" in (suffix.lower() for suffix in path.suffixes)
    separator = "\t" if tabbed else like.separator if like.separator != "\t" or ".csv" not in path.suffixes else ","
    with staged(path) as scratch:
        cells.apply(guarded).to_csv(scratch, sep=separator, header=header, index=False, encoding=like.encoding)
