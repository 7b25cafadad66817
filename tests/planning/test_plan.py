"""The plan says what `fit` chose and why, and guesses only where a wrong guess is harmless."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from support import checked_on, low_rank, pca_error, people

import keras_dbn as kd
from keras_dbn.data import Reader, stats_of
from keras_dbn.planning import make_plan
from keras_dbn.training import FitSettings


def planned(x, model=None, **options):
    model = model or kd.RBMLayer(3, seed=0)
    model.fit(x, epochs=0, verbose=0, **options)
    return model


def test_fit_prints_each_choice_with_its_reason_and_argument(capsys):
    rbm = kd.RBMLayer(3, columns={"age": "ordered"}, seed=0)
    rbm.fit(people(200), epochs=0, validation_split=0.25, verbose=2)
    printed, plan = capsys.readouterr().out, rbm.plan
    assert str(plan) in printed
    assert (plan.num_rows, plan.row_shape, plan.split.argument) == (150, (7,), "validation_split")
    assert (plan.units.value, plan.rule.value, plan.batch_size.value) == ("Table", "masked prediction, k=2", 8)
    assert "not numbers [visible]" in printed
    kinds = {name: choice.value for name, choice in plan.columns.items()}
    assert kinds == {column.name: column.kind for column in rbm.schema.columns}
    assert (plan.columns["age"].reason, "consecutive" in plan.columns["id"].reason) == ("as given", True)
    assert all(repr(name) in printed for name in kinds)
    assert len(printed.splitlines()) < 18


def test_a_later_fit_prints_only_what_differs_and_verbose_0_nothing(bits, capsys):
    rbm = kd.RBMLayer(3, seed=0)
    rbm.fit(bits, verbose=0)
    first = rbm.plan
    assert not capsys.readouterr().out
    rbm.fit(bits, epochs=2, verbose=2)
    printed = capsys.readouterr().out
    assert ("2 epochs of 8 updates" in printed, "units" in printed, rbm.plan) == (True, False, first)


def test_the_plan_is_what_happens(bits):
    rbm = kd.RBMLayer(3, seed=0)
    rbm.fit(bits, epochs=3, verbose=0)
    assert (rbm.plan.length.value, rbm.trainer.state.step_count()) == ("3 epochs of 8 updates", 24)
    assert rbm.plan.optimizer.value == f"DecayingAdam, peak rate 0.01, weight decay {rbm.trainer.kernel_decay:.2g}"


def test_the_plan_survives_saving_and_pretraining(tmp_path):
    frame = people(60).rename(columns={"age": 7})
    model = kd.greedy_pretrain([4, 2], frame, 0, verbose=0)
    planned(frame, model).save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").plan == model.plan
    assert (model.plan.units.reason, model.plan.columns[7].value) == (
        "the frame has columns that are not numbers",
        "number",
    )
    assert model.pretraining.layers[1].plan.units.reason == "to suit the layer below"


def test_what_the_user_sets_is_kept(bits):
    rbm = kd.RBMLayer(3, "gaussian", sampler=kd.samplers.CD(3))
    rbm.compile(keras.optimizers.SGD(0.5))
    plan = planned(bits, rbm, batch_size=7).plan
    assert (plan.rule.value, plan.optimizer.value, plan.batch_size.value) == ("CD-3", "SGD, rate 0.5", 7)
    assert {plan.units.reason, plan.optimizer.reason, plan.batch_size.reason} == {"as given"}


def test_making_a_plan_changes_nothing(bits):
    rbm, rows = kd.RBMLayer(3), Reader("float32").read(5 * bits)
    inputs = stats_of(rows), rows.adapter, rbm.plan_settings(), FitSettings(None, "auto")
    (plan, recipe), before = make_plan(*inputs), rbm.get_config()
    assert (make_plan(*inputs)[0], rbm.get_config(), rbm.built, rbm.plan) == (plan, before, False, None)
    assert (recipe.units, recipe.length.budget.held_out) == (kd.units.Gaussian(), 6)


def dummies_and_ages(rng):
    x = (rng.random((1000, 60)) < 0.05).astype(float)
    x[:, 0] = rng.integers(18, 81, 1000)
    return x


def bits_with_slips(rng):
    x = (rng.random((1000, 60)) < 0.05).astype(float)
    x[[3, 400, 800], [5, 6, 7]] = 2
    return x


def documents(rng):
    return rng.poisson(rng.lognormal(0, 0.7, (500, 1)) * 3 / np.arange(3, 203))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (dummies_and_ages, "Gaussian"),
        (bits_with_slips, "Bernoulli"),
        (lambda rng: rng.binomial(2, 0.08, (1000, 80)), "Gaussian"),  # genotypes
        (lambda rng: np.c_[dummies_and_ages(rng)[:, 1:], rng.poisson(1, 1000)], "Bernoulli Gaussian"),
        (lambda rng: np.c_[documents(rng), rng.integers(18, 81, 500)], "Gaussian"),
        (documents, "Counts"),
        (lambda rng: scipy.sparse.csr_array(documents(rng)), "Counts"),
    ],
)
def test_counts_are_chosen_only_beyond_doubt(make, expected):
    x = make(np.random.default_rng(0))
    for model in (kd.RBMLayer(2), kd.UnrolledAutoencoder([2])):
        assert type(planned(x, model).input_units).__name__ in expected.split()


@pytest.mark.slow
def test_ages_beside_dummy_columns_are_rebuilt_filled_and_drawn():
    x = dummies_and_ages(np.random.default_rng(0))
    model, rbm = kd.greedy_pretrain([16, 8], x, 1, batch_size=100, seed=0, verbose=0), kd.RBMLayer(4, seed=0)
    for one in (model, rbm):
        one.fit(x, epochs=2, batch_size=100, verbose=0)
    assert model.reconstruction_error(x).mean() < 1.1 * pca_error(x, x, 8)
    assert 40 < rbm.impute(x[:12], np.arange(60) > 0, steps=20)[:, 0].mean() < 60
    assert 40 < rbm.sample(64, 20, sampler="pcd")[:, 0].mean() < 60


def test_a_few_slips_among_bits_are_kept_by_impute():
    x = bits_with_slips(np.random.default_rng(0))
    rbm = planned(x)
    x[0, 0] = np.nan
    filled = rbm.impute(x, steps=4)
    assert (filled[3, 5], 0 < filled[0, 0] < 0.2, "[5, 6, 7]" in rbm.plan.outliers.value) == (2, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("scales", [np.geomspace(0.1, 100, 60), np.linspace(0.1, 100, 60)], ids=["steep", "even"])
def test_mostly_unknown_measurements_are_filled_better_than_by_their_means(scales):
    rng = np.random.default_rng(0)
    z = low_rank(rng, 1000, 60, 2)
    x, known = (z / z.std(axis=0) + 3) * scales, rng.random(z.shape) < 0.2
    rbm = kd.RBMLayer(16, seed=0)
    rbm.fit(x, observed=known, epochs=20, batch_size=50, verbose=0)
    assert np.sqrt(np.mean(((rbm.impute(x, known) - x) / scales)[~known] ** 2)) < 0.7  # the means give 1
    assert planned(np.ceil(x / scales).clip(1, 5), observed=known).input_units == kd.units.Ratings()


def sales(rng, price, first_year, count=400):
    columns = {
        "price": rng.normal(price, price / 10, count).round(2),
        "year": first_year + rng.integers(10, size=count),
    }
    return pd.DataFrame(columns | {"weight": rng.normal(size=count)})


def test_a_second_fit_outside_a_tables_ranges_is_refused_by_name():
    rng = np.random.default_rng(0)
    rbm = planned(sales(rng, 100, 2010))
    for count in (3, 30, 400, 5000):
        planned(sales(rng, 100, 2010, count), rbm)
    before = rbm.schema
    for fit in (rbm.fit, rbm.train_on_batch):
        with pytest.raises(ValueError, match=r"columns \['price', 'year'\] lie outside"):
            fit(sales(rng, 200, 2015))
    assert rbm.schema == before


def test_a_second_fit_outside_the_scale_of_ratings_is_refused():
    rng = np.random.default_rng(0)
    stars, known = rng.integers(1, 6, (200, 60)), rng.random((200, 60)) < 0.2
    with pytest.raises(ValueError, match="lie outside"):
        planned(2 * stars, planned(stars, observed=known), observed=known)


@pytest.mark.slow
@checked_on("tensorflow")
def test_gaussian_units_follow_a_frame_into_a_new_range():
    rng, rbm = np.random.default_rng(0), kd.RBMLayer(4, "gaussian", seed=0)
    for price, year in [(100, 2010), (150, 2020)]:
        rbm.fit(sales(rng, price, year), epochs=60, batch_size=20, verbose=0)
    drawn = rbm.sample(256, 50, sampler="pcd")
    assert (drawn["price"].median(), drawn["year"].median()) == pytest.approx((150, 2024.5), abs=10)
    assert drawn["year"].max() > 2022


def test_columns_named_by_numbers_are_matched_by_name():
    frame = pd.DataFrame(low_rank(np.random.default_rng(0), 80, 3, 1) * [1, 10, 100], columns=[2020, 2021, 2022])
    rbm, as_text = planned(frame), frame.rename(columns=str)[["2022", "2020", "2021"]]
    for same in (as_text, frame[[2021, 2022, 2020]], frame.set_axis(range(3), axis=1)):
        np.testing.assert_array_equal(rbm.encode(same), rbm.encode(frame))
    np.testing.assert_array_equal(planned(as_text).encode(frame), planned(as_text).encode(as_text))
    mask = as_text.notna() & (as_text.columns != "2021")
    assert (rbm.impute(frame, mask) != frame).any().tolist() == [False, True, False]
    for other in ([2021, 2022, 2023], ["a", "b", "c"]):
        with pytest.raises(ValueError, match="lacks the columns"):
            rbm.encode(frame.set_axis(other, axis=1))


def test_one_wide_column_among_many_alike_does_not_set_the_scale_of_all():
    x = np.random.default_rng(0).normal(size=(200, 31))
    for widest, expected in [(1, "on one scale"), (1e4, "each feature standardised")]:
        assert expected in planned(x * np.r_[np.ones(30), widest], kd.UnrolledAutoencoder([2])).plan.units.value


def test_rows_of_no_weight_and_frozen_layers_may_lie_outside_a_tables_ranges():
    frame = people(200)
    model = kd.greedy_pretrain([4, 2], frame, 0, sample_weight=1.0 * (frame["age"] < 30), verbose=0)
    first = model.pretraining.layers[0]
    first.trainable = False
    assert kd.greedy_pretrain([first, 2], frame, 0, verbose=0).input_units == first.visible


def test_numpy_integers_make_a_plan_that_saves(bits, tmp_path):
    rbm = planned(bits, batch_size=np.int64(20), steps_per_epoch=np.int32(2))
    rbm.save(tmp_path / "new" / "rbm.keras")
    assert keras.saving.load_model(tmp_path / "new" / "rbm.keras").plan.batch_size.value == 20
