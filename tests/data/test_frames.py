"""Frames as people hold them, in and out of every model."""

import datetime
import decimal
import functools

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import TESTS, assert_same_weights, checked_on, only_on, people

import keras_dbn as kd
from keras_dbn.planning.columns import find_schema

QUICK = {"batch_size": 50, "verbose": 0}


@functools.cache
def fitted():
    whole = people(600)
    gappy = whole.mask(np.random.default_rng(1).random(whole.shape) < 0.15)
    rbm = kd.RBMLayer(24, seed=0)
    rbm.fit(gappy, epochs=30, **QUICK)
    return rbm, whole, gappy


def assert_valid(frame, whole):
    for name in frame.columns.drop(["id", "note"], errors="ignore"):
        if name in ("city", "member", "size"):
            assert frame[name].isin(whole[name]).all()
        else:
            assert frame[name].between(whole[name].min(), whole[name].max()).all()
    assert (frame["age"] % 1 == 0).all()
    assert (frame["joined"].dt.normalize() == frame["joined"]).all()
    np.testing.assert_allclose(frame["income"], frame["income"].round(2), rtol=0, atol=1e-9)


def test_kinds_are_inferred_named_and_overridden(caplog):
    frame = people(60).assign(empty=None, zip=np.arange(60) % 3, day="2024-02-29", wait=pd.Timedelta("90min"))
    kinds = {column.name: column.kind for column in find_schema(frame, {"zip": "category", "age": "ignored"}).columns}
    assert kinds == {
        **dict.fromkeys(["id", "note", "empty", "age"], "ignored"),
        **dict.fromkeys(["city", "member", "zip"], "category"),
        **dict.fromkeys(["income", "bonus"], "number"),
        **dict.fromkeys(["joined", "day", "wait"], "date"),
        "size": "ordered",
    }
    assert "['id', 'note', 'empty'] are empty, identifiers or free text" in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([3, None, 2**40], dtype="Int64"),
        pd.Series([0.25, 1.5, -3.75], dtype="float32"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series(["b", 1, None], dtype=object),
        pd.Series(pd.Categorical([3, 1, 2], [3, 2, 1], ordered=True)),
        pd.Series(pd.date_range("2024-03-30 12:34:56", periods=3, tz="Europe/Oslo")),
        pd.Series([datetime.date(1969, 7, 20), None, datetime.date(2024, 2, 29)]),
        pd.Series(["31.12.2023", "01.02.2024", None]),
        pd.Series(pd.to_timedelta([1, 90, 4000], "s")),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_cells_survive_the_way_to_numbers_and_back(cells):
    frame = cells.to_frame("a")
    schema, known = find_schema(frame), frame.dropna().reset_index(drop=True)
    assert np.array_equal(np.isnan(schema.encode(frame)[:, 0]), cells.isna())
    pd.testing.assert_frame_equal(schema.decode(schema.encode(known)), known)


@pytest.mark.slow
@checked_on("tensorflow", "torch")
def test_impute_keeps_what_is_known_and_beats_the_usual_value():
    rbm, whole, gappy = fitted()
    given = gappy.iloc[::-1, ::-1].assign(extra=1)
    before, filled = given.copy(), rbm.impute(given)
    pd.testing.assert_frame_equal(given, before)
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    assert filled.columns[filled.isna().any()].tolist() == ["note", "id"]
    assert_valid(filled.drop(columns="extra"), whole)
    hidden, filled = gappy.isna(), filled.loc[whole.index]
    assert (filled["city"] == whole["city"])[hidden["city"]].mean() > 0.8  # the commonest is right half the time
    assert ((filled["age"] - whole["age"])[hidden["age"]] ** 2).mean() < 0.4 * whole["age"].var()
    pd.testing.assert_frame_equal(rbm.impute(gappy[:1]), filled[:1][gappy.columns])


@pytest.mark.slow
def test_draws_follow_the_class_probabilities():
    rbm, whole, _ = fitted()
    row = whole[:1].assign(city=None, age=None, income=None, joined=pd.NaT, size=None)
    chances = rbm.impute(row, probabilities=True)
    assert chances["member"].iloc[0].round(3).to_dict() == {
        flag: flag == row["member"].item() for flag in (False, True)
    }
    draws = pd.concat(rbm.impute(pd.concat([row] * 300), num_samples=3, seed=0))
    assert_valid(draws, whole)
    shares = draws["city"].value_counts(normalize=True).reindex(chances["city"].columns, fill_value=0)
    np.testing.assert_allclose(shares, chances["city"].iloc[0], atol=0.1)


@pytest.mark.slow
def test_samples_have_the_frames_types_marginals_and_links():
    rbm, whole, gappy = fitted()
    drawn = rbm.sample(1000)
    assert_valid(drawn, whole)
    assert drawn.dtypes.to_dict() == gappy.dtypes.drop(["id", "note"]).to_dict() | {"member": bool}
    assert abs((drawn["bonus"] == 0).mean() - (whole["bonus"] == 0).mean()) < 0.06
    assert drawn["age"].corr(drawn["income"]) > 0.7 * whole["age"].corr(whole["income"])
    fixed = rbm.sample(200, given={"city": "Oslo", "bonus": 1e9})
    assert (set(fixed["city"]), set(fixed["bonus"])) == ({"Oslo"}, {1e9})
    assert abs(rbm.sample(200, given={"city": "Oslo"})["age"].mean() - whole["age"][whole["city"] == "Oslo"].mean()) < 4
    for given, message in [({"city": "Rome"}, "none of the classes"), ({"id": 3}, "model's columns are")]:
        with pytest.raises(ValueError, match=message):
            rbm.sample(1, given=given)


@pytest.mark.slow
def test_odd_cells_score_highest_in_their_own_column(caplog):
    rbm, whole, _ = fitted()
    rows = whole[:40].copy()
    rows.loc[rows.index[0], "city"], rows.loc[rows.index[1], "income"] = "Atlantis", 1e30
    parts = rbm.anomaly_score(rows, by_column=True)
    assert parts[:2].idxmax(axis=1).to_dict() == dict(zip(rows.index[:2], ["city", "income"], strict=True))
    assert set(rbm.anomaly_score(rows).argsort()[-2:]) == {0, 1}
    np.testing.assert_array_equal(rbm.encode(rows[:1]), rbm.encode(rows[:1].assign(city=None)))
    assert "'Atlantis'" in caplog.text
    assert rbm.impute(rows[:1])["city"].item() == "Atlantis"
    nothing = rows[:1].map(lambda _: None)
    assert rbm.anomaly_score(nothing) == 0
    assert_valid(rbm.impute(nothing).astype({"joined": "datetime64[us]"}), whole)


@pytest.mark.slow
def test_polars_frames_give_the_same_model_and_come_back_as_polars():
    frame = people(80).mask(np.random.default_rng(0).random((80, 9)) < 0.1).reset_index(drop=True)
    other = pl.from_pandas(frame).with_columns(pl.col("joined").cast(pl.Date), pl.col("age").cast(pl.Int64))
    other = other.with_columns(pl.col("size").cast(pl.Enum(["S", "M", "L"])), pl.col("id").cast(pl.Int64) + 2**60 + 1)
    models = [kd.RBMLayer(4, columns={"id": "ignored"}, seed=0) for _ in range(2)]
    for model, data in zip(models, (frame, other), strict=True):
        model.fit(data, **QUICK)
    assert_same_weights(*models)
    filled = models[1].impute(other)
    assert (filled.schema, filled["id"].equals(other["id"])) == (other.schema, True)
    assert filled["age"].to_list() == models[0].impute(frame)["age"].tolist()
    assert models[1].sample(3).schema["joined"] == pl.Date


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["denoising", "autoencoder", "belief network"])
def test_other_models_take_frames_with_gaps(kind, tmp_path):
    _, whole, gappy = fitted()
    if kind == "denoising":
        model = kd.DenoisingDense(16, seed=0)
    else:
        layers = [16, 3] if kind == "autoencoder" else [kd.RBMLayer(16), kd.RBMLayer(8)]
        model = kd.greedy_pretrain(layers, gappy, 4, columns={"bonus": "ignored"}, seed=0, **QUICK)
    if kind == "belief network":
        model = kd.DeepBeliefNetwork(layers)
        assert_valid(model.sample(20, 20), whole)
    else:
        model.fit(gappy, epochs=15, validation_split=0.1, **QUICK)
        assert (model.reconstruct(gappy)["city"] == whole["city"])[gappy["city"].isna()].mean() > 0.7
    assert np.isfinite([model.reconstruction_error(gappy), model.anomaly_score(gappy)]).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.schema == model.schema
    np.testing.assert_array_equal(loaded.encode(gappy), model.encode(gappy))


@pytest.mark.slow
def test_what_stands_under_a_frames_mask_is_never_read():
    frame, observed = people(60), np.random.default_rng(0).random((60, 9)) < 0.8
    spoiled = frame.assign(city=frame["city"].where(observed[:, 1], "?"), age=frame["age"].where(observed[:, 2], -9))
    models = [kd.RBMLayer(3, seed=0) for _ in range(2)]
    for model, data in zip(models, (frame, spoiled), strict=True):
        model.fit(data, observed=observed, **QUICK)
    assert_same_weights(*models)


@pytest.mark.slow
def test_one_row_and_bad_frames():
    rbm = kd.RBMLayer(2, seed=0)
    rbm.fit(pd.DataFrame({"city": ["Oslo"], "age": [30]}), verbose=0)
    assert rbm.sample(2).to_dict("list") == {"city": ["Oslo"] * 2, "age": [30] * 2}
    frame = people(30)
    for data, options, message in [
        (frame[["age", "age", "city"]], {}, r"several columns named \['age'\]"),
        (frame[["id", "note"]], {}, "nothing to learn from"),
        (frame[:0], {}, "is empty"),
        (frame.assign(age=np.inf), {}, "'age' holds infinity"),
        (frame.assign(day="01/02/2024"), {}, "'day'.*day or the month first"),
        (frame, {"columns": {"town": "category"}}, r"names \['town'\]"),
        (frame, {"columns": {"city": "number"}}, "'city' must hold numbers"),
        (frame, {"visible": "gaussian"}, r"not numbers: \['city', "),
        (lambda: iter([frame[["age", "city"]]]), {}, "One batch cannot show what the column 'city'"),
    ]:
        with pytest.raises(ValueError, match=message):
            kd.RBMLayer(2, **options).fit(data)
    with pytest.raises(ValueError, match="'age' must hold numbers"):
        rbm.encode(pd.DataFrame({"city": ["Oslo"], "age": ["old"]}))


def test_guesses_come_back_as_the_columns_own_objects():
    numbers = np.arange(30) % 3
    columns = {
        "band": pd.cut(numbers, 3),
        "time": [datetime.time(hour) for hour in numbers],
        "zip": np.array(["01234", "90210", "10001"])[numbers],
        "until": np.array(["2024-01-01", "2025-06-30", "9999-12-31"])[numbers],
        "price": [decimal.Decimal(int(number)) / 4 for number in numbers],
        "tags": [[number] for number in numbers],
    }
    whole, rbm = pd.DataFrame(columns), kd.RBMLayer(2, seed=0)
    rbm.fit(whole, epochs=0, verbose=0)
    gappy = whole.mask(np.broadcast_to(np.arange(30)[:, None] == 0, whole.shape))
    filled = rbm.impute(gappy)
    assert (filled["band"].dtype, type(filled["time"][0]), pd.isna(filled["tags"][0])) == (
        whole["band"].dtype,
        datetime.time,
        True,
    )
    np.testing.assert_array_equal(rbm.encode(whole[1:3].astype({"zip": int})), rbm.encode(whole[1:3]))
    other = pl.from_pandas(gappy.assign(band=gappy["band"].astype(str)))
    assert (rbm.impute(other).schema, rbm.impute(other)["price"].null_count()) == (other.schema, 0)


@pytest.mark.slow
def test_a_table_model_of_format_2_opens_whole():
    fixtures = TESTS / "saving" / "fixtures"
    rbm, rows = keras.saving.load_model(fixtures / "format_2_table.keras"), pd.read_csv(fixtures / "format_2_table.csv")
    np.testing.assert_allclose(rbm.encode(rows), rows.filter(like="code"), atol=1e-5)
    assert rbm.impute(rows)["city"].tolist() == rows["best_city"].tolist()


@pytest.mark.slow
def test_timestamps_a_minute_apart_stay_apart():
    minutes = np.arange(200) % 2
    frame = pd.DataFrame({"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "min"), "odd": minutes == 1})
    rbm = kd.RBMLayer(4, seed=0)
    rbm.fit(frame, epochs=30, **QUICK)
    assert rbm.impute(frame[:2].assign(at=pd.NaT))["at"].tolist() == frame["at"][:2].tolist()


@checked_on("tensorflow")
@pytest.mark.slow
@only_on("tensorflow", "jax")
def test_a_saved_model_takes_the_named_columns(tmp_path):
    import tensorflow as tf

    rbm, _, gappy = fitted()
    rows = gappy[:9].copy()
    rows.loc[rows.index[0], "city"] = "Atlantis"
    given = {name: rows[name].astype(object).fillna("").tolist() for name in ("city", "size")}
    given |= {name: rows[name].astype(float).to_numpy() for name in ("age", "income", "bonus", "member")}
    given["joined"] = ((rows["joined"] - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()
    rbm.export(tmp_path / "model")
    loaded = tf.saved_model.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.serve(given), rbm.encode(rows), atol=1e-4)
    np.testing.assert_allclose(loaded.anomaly_score(given), rbm.anomaly_score(rows), rtol=1e-3)
    filled, expected = loaded.signatures["impute"](**{k: tf.constant(v) for k, v in given.items()}), rbm.impute(rows)
    assert [text.decode() for text in filled["city"].numpy()] == expected["city"].tolist()
    np.testing.assert_allclose(filled["age"], expected["age"])


@pytest.mark.slow
def test_pictures_name_the_columns_as_plain_text():
    rbm, whole, _ = fitted()
    visualizer = kd.FeatureVisualizer(rbm, whole)
    effects = visualizer.responses(0)
    codes = [rbm.encode(whole[:1].assign(city=city))[0].astype(float) for city in ("Oslo", "Lima")]
    expected = np.subtract(*(np.log(code / (1 - code)) for code in codes))
    np.testing.assert_allclose(effects.loc["city", "Oslo"] - effects.loc["city", "Lima"], expected, atol=0.02)
    best = visualizer.maximize(0, range(5), restarts=2)
    assert best[:, 0].tolist() == effects.loc["city"].to_numpy()[:, :5].argmax(axis=0).tolist()
    assert any(" = " in label.get_text() for label in visualizer.compare(0, [0]).axes[0].get_yticklabels())
    renamed = whole.rename(columns={"age": r"$\nonsense$"})
    figure = kd.plots.columns(renamed, renamed[:50])
    assert r"$\nonsense$" in [axes.get_title() for axes in figure.axes]
    figure.draw_without_rendering()
