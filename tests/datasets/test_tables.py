"""A table gives the same frame however it was saved, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from support import checked_on

from keras_dbn import datasets

CLEAN = "town,size,price,code,open\nOslo,1200,1.5,007,true\nBern,,-0.25,120,false\nOslo,3,2,045,\n"
EXPECTED = {
    "town": ["Oslo", "Bern", "Oslo"],
    "size": [1200, None, 3],
    "price": [1.5, -0.25, 2],
    "code": ["007", "120", "045"],
    "open": [True, False, None],
}
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spelled gaps": CLEAN.replace(",,", ",-,").replace(",\n", ",N/A\n"),
    "empty rows": CLEAN.replace("true\n", "true\n\n,,,,\n") + "\n\n",
    "title": "Shops, by town\n\n" + CLEAN,
    "padded title": "Shops,,,,\n,,,,\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
}


def read(folder, text, **options):
    (folder / "table.csv").write_bytes(text.encode())
    frame = datasets.read_table(folder / "table.csv", **options)
    return {name: [None if pd.isna(value) else value for value in frame[name]] for name in frame}


@checked_on("tensorflow", "torch")
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form]) == EXPECTED


def test_without_a_header_no_row_is_lost(tmp_path):
    found = read(tmp_path, CLEAN.partition("\n")[2])
    assert (list(found)[:2], list(found.values())) == (["column_0", "column_1"], list(EXPECTED.values()))


def test_gzip_and_parquet(tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame = datasets.read_table(tmp_path / "table.csv.gz")
    frame.to_parquet(tmp_path / "table.parquet")
    assert datasets.read_table(tmp_path / "table.parquet")["price"].tolist() == EXPECTED["price"]


def test_what_is_ambiguous_or_broken_is_named(tmp_path):
    unclear = "a;b\n1,234;x\n5,678;y\n"
    for text, message in [
        (unclear, r"'a', '1,234'.*decimal="),
        ("a,a\n1,2\n", r"several columns named \['a'\]"),
        ("a,b\n1,2\n3,4\n5,6,7\n", r"table\.csv.*line 4"),
        ("", r"table\.csv"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(tmp_path, text)
    assert [read(tmp_path, unclear, decimal=mark)["a"][0] for mark in ",."] == [1.234, 1234]


def test_load_takes_a_table_of_numbers_as_arrays_and_any_other_as_frames(tmp_path):
    (tmp_path / "numbers.csv").write_text("a;b\n" + "".join(f"{row},5;{-row}\n" for row in range(10)))
    data = datasets.load(tmp_path / "numbers.csv")
    np.testing.assert_array_equal(data.x_train, np.column_stack([data.train_rows + 0.5, -data.train_rows]))
    (tmp_path / "mixed.csv").write_text(CLEAN)
    data = datasets.load(tmp_path / "mixed.csv")
    pd.testing.assert_frame_equal(
        pd.concat([data.x_train, data.x_test]).sort_index(), datasets.read_table(tmp_path / "mixed.csv")
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,,\n2,3,4\n5,6,7\n", {"column_0": [1, 2, 5], "column_1": [0, 3, 6], "column_2": [0, 4, 7]}),
        ("a,b\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4]}),
        ("a,b\nx,1,2\ny,3,4\n", {"column_0": ["x", "y"], "a": [1, 3], "b": [2, 4]}),
        (",a\n0,5\n1,6\n", {"column_0": [0, 1], "a": [5, 6]}),
        ("Sales, 2024\na,b,c\n1,2,3\n4,5,6\n", {"a": [1, 4], "b": [2, 5], "c": [3, 6]}),
        (
            "land,2020,2021\nNA,1,2\nDE,3,4\nUS,5,6\n",
            {"land": ["NA", "DE", "US"], "2020": [1, 3, 5], "2021": [2, 4, 6]},
        ),
        ("id,a\n1234567890123456789,1\n,2\n", {"id": [1234567890123456789, 0], "a": [1, 2]}),
    ],
)
def test_no_row_name_or_digit_is_lost(tmp_path, text, expected):
    (tmp_path / "table.csv").write_text(text)
    frame = datasets.read_table(tmp_path / "table.csv")
    frame.to_parquet(tmp_path / "copy.parquet")
    for found in (frame, datasets.read_table(tmp_path / "copy.parquet")):
        assert {name: [0 if pd.isna(cell) else cell for cell in found[name]] for name in found} == expected
