"""Tiny deep Boltzmann machines against the enumeration of their energy."""

import itertools

import keras
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from support import assert_same_weights, gradient_of_one_step, make_rbm, parameters, sigmoid

import keras_dbn as kd


def make(widths, scale=0.8, **options):
    dbm = kd.DeepBoltzmannMachine(widths[1:], seed=0, mean_field_steps=8, **options)
    dbm.build((None, widths[0]))
    rng = np.random.default_rng(0)
    dbm.set_weights([rng.normal(0, scale, weight.shape) for weight in dbm.get_weights()])
    return dbm


class Joint:
    """Every state of every layer, and its probability."""

    def __init__(self, dbm):
        self.levels = list(map(parameters, dbm.rbms))
        widths = [len(self.levels[0][1]), *(len(c) for _, _, c in self.levels)]
        self.layers = np.split(
            np.array(list(itertools.product((0.0, 1.0), repeat=sum(widths)))), np.cumsum(widths)[:-1], 1
        )
        pairs = zip(self.levels, itertools.pairwise(self.layers), strict=True)
        scores = sum((v @ kernel * h).sum(axis=1) + v @ b + h @ c for (kernel, b, c), (v, h) in pairs)
        self.log_z, self.p, self.v = logsumexp(scores), softmax(scores), self.layers[0]

    def log_p(self, x):
        return np.log([self.p[(self.v == row).all(axis=1)].sum() for row in x])

    def mean_field(self, x):
        means = [x, *(np.full((len(x), len(c)), 0.5) for _, _, c in self.levels)]
        for _, (index, (kernel, _, c)) in itertools.product(range(100), enumerate(self.levels)):
            above = [means[index + 2] @ upper.T + b for upper, b, _ in self.levels[index + 1 : index + 2]]
            means[index + 1] = sigmoid(means[index] @ kernel + c + sum(above))
        return means


SHAPES = pytest.mark.parametrize("widths", [[4, 3, 2], pytest.param([3, 2, 3, 2], marks=pytest.mark.slow)])


@pytest.mark.slow
@SHAPES
def test_features_likelihood_and_samples(widths):
    dbm = make(widths)
    joint = Joint(dbm)
    x = joint.v[np.random.default_rng(0).choice(len(joint.p), 400, p=joint.p)]
    np.testing.assert_allclose(dbm.predict(x), np.hstack(joint.mean_field(x)[1:]), atol=1e-4)
    assert kd.likelihood.exact_log_partition(dbm) == pytest.approx(joint.log_z, abs=1e-4)
    assert kd.likelihood.log_likelihood(dbm, x).value == pytest.approx(joint.log_p(x).mean(), abs=0.01)
    estimate = kd.likelihood.log_likelihood(dbm, x, "ais", steps=300, verbose=0)
    assert [estimate.forward, estimate.reverse] == pytest.approx([joint.log_p(x).mean()] * 2, abs=0.06)
    v = dbm.sample(8000, 40)
    np.testing.assert_allclose(v.T @ v / len(v), joint.v.T * joint.p @ joint.v, atol=0.025)


@pytest.mark.slow
@SHAPES
def test_the_update_follows_the_exact_likelihood(widths):
    dbm = make(widths, sampler=kd.samplers.PCD(10, 20_000), centered=False)
    joint, rows = Joint(dbm), (np.random.default_rng(0).random((5, widths[0])) < 0.3).astype("float32")
    posteriors = np.array([joint.p * (joint.v == row).all(axis=1) for row in rows])
    gap = joint.p - (posteriors / posteriors.sum(axis=1, keepdims=True)).mean(axis=0)
    expected = [one for v, h in itertools.pairwise(joint.layers) for one in (v.T * gap @ h, gap @ v, gap @ h)]
    x = np.tile(rows, (4000, 1))
    assert_same_weights(gradient_of_one_step(dbm, x), expected, atol=0.015)


@pytest.mark.slow
def test_filling_in_and_holding_a_unit_follow_the_conditionals():
    dbm = make([4, 3, 2])
    joint, viz = Joint(dbm), kd.FeatureVisualizer(keras.Sequential([keras.Input((4,)), dbm]))

    def mean_given(chosen):
        return joint.p[chosen] @ joint.v[chosen] / joint.p[chosen].sum()

    filled = dbm.impute([[1, 0, np.nan, np.nan]], steps=1000, seed=0)
    np.testing.assert_allclose(filled[0], mean_given((joint.v[:, :2] == [1, 0]).all(axis=1)), atol=0.02)
    for layer in (0, 1):
        on = joint.layers[layer + 1][:, 1] == 1
        found = viz.sample(layer, 1, 4000, "difference", steps=20)[0]
        np.testing.assert_allclose(found, mean_given(on) - mean_given(~on), atol=0.02)


@pytest.mark.slow
def test_pretrained_rbms_are_copied_and_then_improved(bits):
    rbms = [kd.RBMLayer(8), kd.RBMLayer(4)]
    kd.greedy_pretrain(rbms, bits, 10, seed=0, verbose=0)
    before, dbm = [rbm.get_weights() for rbm in rbms], kd.DeepBoltzmannMachine(rbms, seed=0)
    assert_same_weights(dbm.rbms[0], before[0])
    start = kd.likelihood.log_likelihood(dbm, bits).value
    dbm.fit(bits, epochs=60, verbose=0)
    assert kd.likelihood.log_likelihood(dbm, bits).value > start + 0.1
    assert_same_weights(kd.DeepBoltzmannMachine(dbm.rbms), dbm)
    for rbm, weights in zip(rbms, before, strict=True):
        assert_same_weights(rbm, weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: ([4],), "two or more hidden layers"),
        (lambda: ([4, kd.DenoisingDense(2)],), r"`layers\[1\]` must be a width, or an RBM"),
        (lambda: ([4, kd.RBMLayer(2, hidden="relu")],), "discrete hidden"),
        (lambda: ([make_rbm(4, 3), make_rbm(5, 2)],), r"shape \(3,\).*shape \(5,\)"),
        (lambda: ([4, 2], "auto", "cd"), "persistent chains"),
    ],
)
def test_what_is_no_deep_machine_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        kd.DeepBoltzmannMachine(*arguments())
