"""`keras-dbn impute`, `score`, `sample` and `encode`."""

import csv
import errno
import json

import numpy as np
import pandas as pd
import pytest
from support import people

from keras_dbn import cli, datasets

QUICK = ["--epochs", "8", "--quiet"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A German spreadsheet's file, and what `impute` made of it."""
    folder, frame = tmp_path_factory.mktemp("tables"), people(200)
    frame = frame.assign(id=frame["id"].map("{:05}".format), city=frame["city"].replace("Lima", "=1+1"))
    gaps = (np.random.default_rng(0).random(frame.shape) < 0.1) & frame.columns.isin(["city", "age", "income", "note"])
    options = {"sep": ";", "decimal": ",", "na_rep": "?", "index": False, "float_format": "%.2f"}
    frame.mask(gaps).rename(columns={"age": "@age"}).to_csv(folder / "people.csv", **options)
    assert cli.main(["impute", str(folder / "people.csv"), "--save-model", str(folder / "model.keras"), *QUICK]) == 0
    return folder


def cells(path):
    return np.array(list(csv.reader(path.read_text().splitlines(), delimiter=";")))


def reuse(job, folder, *arguments):
    return cli.main([job, str(folder / "people.csv"), "--model", str(folder / "model.keras"), *map(str, arguments)])


@pytest.mark.slow
def test_impute_changes_only_gaps_and_writes_no_formula(folder):
    before, after = cells(folder / "people.csv"), cells(folder / "people_impute.csv")
    kept = before != "?"
    guarded = np.where(np.isin(before, ["=1+1", "@age"]), np.char.add("'", before), before)
    np.testing.assert_array_equal(after[kept], guarded[kept])
    assert not np.isin(after, ["=1+1", "@age"]).any()
    read, filled = map(datasets.read_table, (folder / "people.csv", folder / "people_impute.csv"))
    assert filled.columns[filled.isna().any()].tolist() == ["note"]
    pd.testing.assert_frame_equal(filled.mask(read.isna()), read, check_dtype=False)


@pytest.mark.slow
def test_a_saved_model_scores_samples_and_encodes(folder, tmp_path, capsys):
    assert reuse("score", folder, "--out", tmp_path / "a.csv") == 0
    printed = capsys.readouterr().out
    assert "column means: " in printed
    assert "commonest class: " in printed
    assert cells(tmp_path / "a.csv")[0, -3:].tolist() == ["note", "anomaly_score", "oddest_column"]
    assert reuse("sample", folder, "--out", tmp_path / "b.parquet", "--rows", 7, "--given", "member=TRUE") == 0
    assert datasets.read_table(tmp_path / "b.parquet")["member"].tolist() == [True] * 7
    assert reuse("encode", folder, "--out", tmp_path / "c.tsv") == 0
    assert datasets.read_table(tmp_path / "c.tsv").shape == (200, 9 + 128)


@pytest.mark.slow
def test_inputs_and_earlier_results_are_never_lost(folder, tmp_path, capsys, monkeypatch):
    before = (folder / "people.csv").read_bytes()
    (tmp_path / "link.csv").symlink_to(folder / "people.csv")
    (tmp_path / "old.csv").write_text("mine")
    for arguments, message in [
        (["--out", tmp_path / "link.csv", "--overwrite"], "is an input"),
        (["--out", tmp_path / "old.csv"], "--overwrite"),
        (["--out", tmp_path / "new.xlsx"], "must end in"),
    ]:
        assert reuse("impute", folder, *arguments) == 1
        assert message in capsys.readouterr().err

    def full(self, path, **options):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", full)
    assert reuse("impute", folder, "--out", tmp_path / "old.csv", "--overwrite") == 1
    assert ((tmp_path / "old.csv").read_text(), (folder / "people.csv").read_bytes()) == ("mine", before)
    assert {path.name for path in tmp_path.iterdir()} == {"link.csv", "old.csv"}


@pytest.mark.slow
def test_the_autoencoder_jobs_take_a_mixed_table(folder, tmp_path):
    table, layers = str(folder / "people.csv"), ["--layers", "16", "2"]
    assert cli.main(["encode", table, "--out", str(tmp_path / "codes.csv"), *layers, *QUICK]) == 0
    assert cells(tmp_path / "codes.csv")[0, -3:].tolist() == ["note", "code_0", "code_1"]
    assert cli.main(["--data", table, "--out", str(tmp_path / "all"), *layers, "--pretrain-epochs", "3", *QUICK]) == 0
    summary = json.loads((tmp_path / "all" / "summary.json").read_text())
    assert max(summary["autoencoder_error"], summary["pca_error"]) < 5  # the usual values give about 5.5
