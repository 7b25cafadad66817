"""Table units and masked prediction, against enumeration, NumPy and finite differences."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.special
from keras import ops
from support import checked_on

import keras_dbn as kd
from keras_dbn.backend import noise, to_numpy
from keras_dbn.core.stack import Stack
from keras_dbn.data.batch import Batch
from keras_dbn.units.bins import Bins

COLUMNS = (
    Bins((0.0, 1.0, 2.0), (0.5, 0.3, 0.2), "category"),
    Bins((-1.0, 0.0, 2.0, 7.0), (0.1, 0.4, 0.3, 0.2)),
    Bins((0.0, 1.0), (0.6, 0.4), "category"),
)
ROWS = np.array(list(itertools.product(*(column.knots for column in COLUMNS))), "float32")


def tiny(sampler):
    rbm, rng = kd.RBMLayer(3, kd.units.Table(COLUMNS), sampler=sampler, seed=0), np.random.default_rng(0)
    rbm.build((None, 3))
    rbm.set_weights([rng.normal(0, 0.7, weight.shape) for weight in rbm.get_weights()])
    return rbm


def frequencies(drawn):
    return np.isclose(drawn[:, None], ROWS, atol=1e-4).all(axis=2).mean(axis=0)


def test_the_units_are_the_exponential_family_that_they_claim():
    units = tiny("pcd").level_weights().machine().visible
    v = to_numpy(units.standardize(ops.array(ROWS)))
    field = np.random.default_rng(0).normal(size=(1, v.shape[1])).astype("float32")
    rates = np.prod(list(itertools.product(*(column.rates for column in COLUMNS))), axis=1)
    logits = np.log(rates) + v @ field[0]
    p, tiled = scipy.special.softmax(logits), ops.array(np.tile(field, (len(v), 1)))
    np.testing.assert_allclose(to_numpy(units.log_normalizer(tiled)), scipy.special.logsumexp(logits), atol=1e-5)
    np.testing.assert_allclose(to_numpy(units.log_prob(ops.array(v), tiled)), np.log(p), atol=1e-4)
    np.testing.assert_allclose(to_numpy(units.loss(ops.array(v), tiled)).sum(axis=1), -np.log(p), atol=1e-4)
    np.testing.assert_allclose(to_numpy(units.mean(tiled))[0], p @ v, atol=1e-5)
    np.testing.assert_allclose(to_numpy(units.restore(units.mean(tiled)))[0, 1], p @ ROWS[:, 1], atol=1e-5)
    between = np.array([[2, 0.5, 1], [0, 6.9, 0]], "float32")
    np.testing.assert_allclose(to_numpy(units.restore(units.standardize(ops.array(between)))), between, atol=1e-5)


@pytest.mark.slow
def test_chains_on_table_units_match_the_free_energy():
    rbm = tiny("pcd")
    p = np.exp(-rbm.free_energy(ROWS) - kd.likelihood.exact_log_partition(rbm))
    assert p.sum() == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(frequencies(rbm.sample(4000, 20, sampler="pcd")), p, atol=0.02)


def conditionals(rbm, row, known):
    """Mean field in NumPy, over whole rows: for each of `ROWS`, the product of its columns' probabilities."""
    kernel, visible_bias, hidden_bias = rbm.get_weights()
    states, owner = (
        to_numpy(rbm.level_weights().machine().visible.standardize(ops.array(ROWS))),
        rbm.visible.state_features(3),
    )
    rates = np.prod(list(itertools.product(*(column.rates for column in COLUMNS))), axis=1)
    v = seen = states[row] * np.isin(owner, known)
    for _ in range(rbm.sampler.k):
        field = kernel @ scipy.special.expit(v @ kernel + hidden_bias) + visible_bias
        p = scipy.special.softmax(np.log(rates) + states @ field)
        v = np.where(np.isin(owner, known), seen, p @ states)
    return p


@pytest.mark.slow
def test_column_by_column_draws_and_likelihood_match_every_order_enumerated():
    rbm, by_order = tiny("masked"), np.ones((6, len(ROWS)))
    for (number, order), row in itertools.product(enumerate(itertools.permutations(range(3))), range(len(ROWS))):
        for turn, column in enumerate(order):
            by_order[number, row] *= conditionals(rbm, row, order[:turn])[ROWS[:, column] == ROWS[row, column]].sum()
    np.testing.assert_allclose(by_order.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(frequencies(rbm.sample(4000)), by_order.mean(axis=0), atol=0.02)
    found = kd.likelihood.log_likelihood(rbm, np.tile(ROWS, (40, 1))).value
    assert found == pytest.approx(np.log(by_order).mean(), abs=0.03)
    guess = rbm.impute(np.array([[ROWS[5, 0], np.nan, ROWS[5, 2]]]))[0, 1]
    assert guess == pytest.approx(conditionals(rbm, 5, [0, 2]) @ ROWS[:, 1], abs=1e-4)


@checked_on("tensorflow", "torch")
@pytest.mark.slow
def test_the_gradient_matches_finite_differences_and_ignores_gaps():
    rbm, x = tiny("masked"), ROWS.copy()
    x[::3, 1] = np.nan
    batch = Batch(ops.array(x), None, ops.array(np.linspace(1, 2, len(x), dtype="float32")), ops.array(~np.isnan(x)))

    def step(kernel):
        stack = Stack([rbm.level_weights().machine()._replace(kernel=ops.array(kernel.astype("float32")))])
        return rbm.learning_rule().step(stack, batch, {}, noise.Noise(ops.array(noise.make_key(0))))

    def loss(kernel):
        return np.average(to_numpy(step(kernel).measure(None).values["loss"]), weights=to_numpy(batch.weight))

    kernel = rbm.get_weights()[0]
    direction = np.random.default_rng(1).normal(size=kernel.shape)
    slope = (loss(kernel + 3e-3 * direction) - loss(kernel - 3e-3 * direction)) / 6e-3
    assert (to_numpy(step(kernel).gradients[0]["kernel"]) * direction).sum() == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_knots_keep_the_mean_the_zeros_and_the_shape_of_any_column(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, rng.uniform(0.2, 1), 2000) * 10.0 ** rng.integers(-6, 7) * (rng.random(2000) > seed / 6)
    bins = Bins.of_numbers(values, np.ones(2000))
    assert bins.mean == pytest.approx(values.mean(), rel=1e-6)
    drawn = pd.Series(bins.quantiles).sample(20_000, replace=True, weights=np.repeat(bins.rates, 32), random_state=0)
    for value in np.quantile(values, [0, 0.3, 0.6, 0.9]):
        assert (drawn <= value).mean() == pytest.approx((values <= value).mean(), abs=0.015)
    assert Bins.of_numbers(np.r_[values, 1e9 * values.max()], np.ones(2001)).knots[-1] <= values.max()
