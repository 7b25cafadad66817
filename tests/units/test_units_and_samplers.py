"""One table over unit types and samplers. A new one is a new row."""

import numpy as np
import pytest
from support import Enumerated, make_rbm, parameters, states

import keras_dbn as kd
from keras_dbn import likelihood
from keras_dbn.samplers import CD, PCD, ParallelTempering
from keras_dbn.units import Categorical

# Visible units, visible width, hidden units, hidden width, strength of the coupling.
UNITS = [
    ("bernoulli", 4, "bernoulli", 3, 2.0),
    ("spin", 4, "spin", 3, 0.5),
    ("gaussian", 2, "bernoulli", 3, 1.1),
    ("bernoulli", 4, "gaussian", 2, 1.0),
    ("gaussian", 2, "gaussian", 1, 0.55),
    (Categorical(3), 6, "bernoulli", 3, 1.2),
    ("bernoulli", 4, Categorical(2), 4, 1.2),
]
SAMPLERS = [CD(), PCD(num_chains=50), ParallelTempering(num_chains=20, num_temperatures=4)]

each_unit_type = pytest.mark.parametrize("row", UNITS, ids=lambda row: f"{row[0]}-{row[2]}")
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: type(sampler).__name__)


def tiny(row):
    """A lopsided RBM whose visible units depend strongly on each other."""
    visible, visible_width, hidden, hidden_width, strength = row
    rbm = make_rbm(visible_width, hidden_width, 0.1, visible=visible, hidden=hidden)
    kernel, b, c = parameters(rbm)
    kernel += strength * np.outer((-1) ** np.arange(visible_width), (-1) ** np.arange(hidden_width))
    v_mean, h_mean = (states(*side)[0].mean(axis=0) for side in [(rbm.visible, len(b)), (rbm.hidden, len(c))])
    for weight, value in zip(rbm.weights, [kernel, b - kernel @ h_mean, c - v_mean @ kernel], strict=False):
        weight.assign(value)
    return rbm


@pytest.mark.slow
@each_unit_type
@each_sampler
def test_samples_match_enumeration(row, sampler):
    rbm = tiny(row)
    exact, samples = Enumerated(rbm), rbm.sample(6000, steps=40, sampler=sampler)
    if exact.is_gaussian:
        for power in (1, 2, 3):
            error = 4.5 * (samples**power).std(axis=0) / np.sqrt(len(samples))
            assert (abs((samples**power).mean(axis=0) - exact.p_v @ exact.v**power) < error).all()
    else:
        frequencies = (samples[:, None] == exact.v).all(axis=2).mean(axis=0)
        assert frequencies.sum() == pytest.approx(1)  # every sample is a legal state
        assert (abs(frequencies - exact.p_v) < 4.5 * np.sqrt(exact.p_v / len(samples)) + 2e-4).all()


@pytest.mark.slow
@each_unit_type
@each_sampler
def test_training_raises_the_exact_likelihood(row, sampler):
    teacher = Enumerated(tiny(row))
    x = teacher.draw(1000)
    rbm = kd.RBMLayer(row[3], row[0], row[2], sampler, seed=0)
    rbm.fit(x, epochs=0, verbose=0)  # independent units at the data's base rates
    before = likelihood.log_likelihood(rbm, x).value
    rbm.compile(kd.DecayingAdam(0.03, beta_1=0.5))
    rbm.fit(x, epochs=20, batch_size=50, verbose=0)
    assert likelihood.log_likelihood(rbm, x).value > before + 0.25 * (teacher.log_p(x).mean() - before) > before


@pytest.mark.slow
@each_unit_type
def test_exact_likelihood_and_ais_match_enumeration(row):
    rbm = tiny(row)
    exact = Enumerated(rbm)
    x = exact.draw(200)
    np.testing.assert_allclose(rbm.free_energy(x), exact.free_energy(x), atol=1e-4)
    assert likelihood.exact_log_partition(rbm) == pytest.approx(exact.log_z, abs=1e-4)
    estimate = likelihood.ais(rbm, x, steps=600, verbose=0)
    assert estimate.low < exact.log_z < estimate.high < estimate.low + 0.2


def two_modes(strength):
    rbm = make_rbm(8, 4, 0, visible="spin", hidden="spin")
    rbm.kernel.assign(np.full((8, 4), strength))
    return rbm


def test_tempering_crosses_between_modes_that_gibbs_cannot():
    rbm, start = two_modes(1.5), np.ones((1, 8))
    assert (rbm.sample(300, 100, start=start).mean(axis=1) > 0).all()
    tempered = rbm.sample(300, 150, start=start, sampler="pt")
    assert (tempered.mean(axis=1) > 0).mean() == pytest.approx(0.5, abs=0.1)
    assert (abs(tempered.mean(axis=1)) == 1).mean() > 0.97


def test_both_modes_appear_by_default():
    assert (two_modes(1.5).sample(400, 20).mean(axis=1) > 0).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_swap_rate_is_logged_for_training_only(bits):
    rbm = make_rbm(12, 4, 0.5, sampler=ParallelTempering(num_chains=5))
    history = rbm.fit(bits, validation_data=bits, verbose=0).history
    assert 0.3 < history["swap_rate"][0] < 1
    assert set(history) == {"loss", "swap_rate", "val_loss"}


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["cd", "pcd"])
def test_relu_hidden_units_learn(digits, sampler):
    rbm = kd.RBMLayer(32, hidden="relu", sampler=sampler, seed=0)
    loss = rbm.fit(digits, epochs=3, verbose=0).history["loss"]
    assert loss[-1] < loss[0] - 1
    assert rbm.predict(digits).min() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": "relu", "sampler": "pt"}, "compares energies"),
        ({"corruption": "masking", "sampler": "pcd"}, "never restarts"),
        ({"visible": "relu"}, "only be hidden"),
        ({"hidden": Categorical(3)}, "multiple of 3"),
        ({"hidden": "gaussian", "sparsity": 0.1}, "Bernoulli hidden"),
        ({"visible": "binary"}, "`visible` must be one of .*bernoulli"),
        ({"sampler": "gibbs"}, "`sampler` must be one of .*pcd"),
        ({"corruption": 0.3}, "`corruption` must be one of .*masking"),
        ({"seed": -1}, "`seed`"),
    ],
)
def test_meaningless_settings_are_refused_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        kd.RBMLayer(4, **options)


def test_one_step_from_given_rows_is_the_exact_gibbs_kernel():
    rbm = tiny(UNITS[0])
    exact = Enumerated(rbm)
    expected = exact.joint[3] / exact.p_v[3] @ (exact.joint / exact.p_h).T
    samples = rbm.sample(20_000, 1, start=exact.v[3:4])
    np.testing.assert_allclose((samples[:, None] == exact.v).all(axis=2).mean(axis=0), expected, atol=0.012)
