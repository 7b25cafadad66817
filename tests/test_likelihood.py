import keras
import numpy as np
import pytest
from scipy.special import logsumexp
from support import Enumerated, make_rbm, parameters, sigmoid

import keras_dbn as kd
from keras_dbn import likelihood


def test_exact_enumerates_whichever_side_is_small():
    rbm = make_rbm(784, 10, 0.05)
    kernel, b, c = parameters(rbm)
    h = (np.arange(1024)[:, None] >> np.arange(10)) & 1
    expected = logsumexp(h @ c + np.logaddexp(0, h @ kernel.T + b).sum(axis=1))
    assert likelihood.exact_log_partition(rbm) == pytest.approx(expected, abs=1e-3)
    mirror = make_rbm(10, 784)
    mirror.set_weights([kernel.T, c, b])
    assert likelihood.exact_log_partition(mirror) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_a_large_model_is_refused_by_exact_and_annealed_by_default():
    rbm = make_rbm(50, 50, 0.1)
    with pytest.raises(ValueError, match=r"too many states.*ais"):
        likelihood.exact_log_partition(rbm)
    estimate = likelihood.log_likelihood(rbm, rbm.sample(100, 20), steps=200, verbose=0)
    assert estimate.method == "AIS"
    assert estimate.low < min(estimate.forward, estimate.reverse) <= estimate.value < estimate.high


@pytest.mark.slow
def test_interval_widens_when_the_two_directions_disagree():
    rbm = make_rbm(40, 12, 1.5)
    x = rbm.sample(200, 100)
    hasty, patient = (likelihood.log_likelihood(rbm, x, "ais", steps=steps, verbose=0) for steps in (2, 1500))
    assert hasty.high - hasty.low > 5 * (patient.high - patient.low)
    assert hasty.low < likelihood.log_likelihood(rbm, x, "exact").value < hasty.high


@pytest.mark.slow
def test_gaussian_density_integrates_to_one_in_the_datas_units():
    x = np.random.default_rng(0).choice([480, 520], (300, 1)) + np.random.default_rng(1).normal(0, 5, (300, 1))
    rbm = kd.RBMLayer(3, "gaussian", seed=0)
    rbm.fit(x, epochs=3, verbose=0)
    density = np.exp(-rbm.free_energy(np.arange(300, 700, 0.5)[:, None]) - likelihood.exact_log_partition(rbm))
    assert density.sum() * 0.5 == pytest.approx(1, abs=1e-3)
    expected = -rbm.free_energy(x).mean() - likelihood.exact_log_partition(rbm)
    assert likelihood.log_likelihood(rbm, x).value == pytest.approx(expected, abs=1e-4)


def test_gaussian_sides_that_cannot_be_normalised_are_an_error():
    rbm = make_rbm(3, 3, 2.0, visible="gaussian", hidden="gaussian")
    for method in ("exact", "ais"):
        with pytest.raises(ValueError, match="singular value"):
            likelihood.log_likelihood(rbm, np.zeros((2, 3)), method)


def test_measures_that_a_unit_type_lacks_are_refused(bits):
    relu = make_rbm(12, 3, hidden="relu")
    for measure in (likelihood.log_likelihood, likelihood.pseudo_likelihood, kd.RBMLayer.free_energy):
        with pytest.raises(ValueError, match="reconstruction_error"):
            measure(relu, bits)
    with pytest.raises(ValueError, match="no free energy"):
        relu.compile(metrics=["free_energy"])
    with pytest.raises(ValueError, match="discrete visible"):
        likelihood.pseudo_likelihood(make_rbm(12, 3, visible="gaussian"), bits)


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "group"), [("bernoulli", 1), ("spin", 1), (kd.units.Categorical(3), 3)], ids=str)
def test_pseudo_likelihood_matches_enumerated_conditionals(visible, group):
    rbm = make_rbm(6, 3, 0.7, visible=visible)
    exact = Enumerated(rbm)
    expected = np.zeros(len(exact.v))
    for start in range(0, 6, group):
        rest = np.delete(exact.v, slice(start, start + group), axis=1)
        expected += np.log(exact.p_v / ((rest[:, None] == rest).all(axis=2) @ exact.p_v))
    np.testing.assert_allclose(likelihood.pseudo_likelihood(rbm, exact.v), expected, atol=1e-4)
    noisy = likelihood.pseudo_likelihood(rbm, np.repeat(exact.v[:1], 4000, axis=0), exact=False)
    assert noisy.mean() == pytest.approx(expected[0], abs=4 * noisy.std() / np.sqrt(4000))


def test_belief_network_bound_matches_enumeration():
    lower, top = make_rbm(4, 3), make_rbm(3, 2, seed=1)
    (kernel, b, c), prior = parameters(lower), Enumerated(top)
    v, h = np.array([1.0, 0, 0, 1]), prior.v

    def probability(x, p):
        return np.where(x, p, 1 - p).prod(axis=-1)

    joint, q = probability(v, sigmoid(h @ kernel.T + b)) * prior.p_v, probability(h, sigmoid(v @ kernel + c))
    dbn, x = kd.DeepBeliefNetwork([lower, top]), np.tile(v, (20_000, 1))
    bound = likelihood.log_likelihood(dbn, x)
    assert bound.value == pytest.approx(q @ np.log(joint / q), abs=0.03)
    assert bound.value < np.log(joint.sum())
    assert likelihood.log_likelihood(dbn, x, "ais", steps=200, verbose=0).value == pytest.approx(bound.value, abs=0.05)


class TwoTrials(kd.units.Units):
    """A binomial unit, whose energy has a term in the state alone."""

    bounds = (0.0, 2.0)

    def mean(self, field):
        return 2 * keras.ops.sigmoid(field)

    def field_for(self, mean):
        return kd.units.Bernoulli().field_for(mean / 2)

    def self_energy(self, x):
        return -np.log(2).item() * keras.ops.sum(x * (2 - x), axis=-1)

    def group_states(self):
        return np.arange(3.0)[:, None]


def test_pseudo_likelihood_counts_a_new_unit_types_self_energy():
    found = likelihood.pseudo_likelihood(make_rbm(2, 2, 0, visible=TwoTrials()), np.array([[0, 1], [1, 1], [2, 0]]))
    np.testing.assert_allclose(np.exp(found), [1 / 8, 1 / 4, 1 / 16], rtol=1e-5)
