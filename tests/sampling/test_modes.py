"""Well-separated modes: training, samples and likelihood get them right, or say that they have not."""

import keras
import numpy as np
import pytest
from keras import ops
from scipy.special import softmax
from support import Enumerated, make_rbm, only_on, parameters, sigmoid

import keras_dbn as kd
from keras_dbn import likelihood
from keras_dbn.backend import to_numpy
from keras_dbn.backend.noise import Noise, make_key


def mixture(shares, seed):
    rng = np.random.default_rng(seed)
    prototypes, labels = (
        rng.random((len(shares), 64)) < 0.5,
        np.repeat(range(len(shares)), np.round(np.multiply(shares, 5000)).astype(int)),
    )
    return prototypes, prototypes[labels] ^ (rng.random((len(labels), 64)) < 0.05)


@pytest.mark.slow
@only_on("tensorflow", "jax")
@pytest.mark.parametrize(
    "shares",
    [
        [0.8, 0.2],
        *(
            pytest.param(s, marks=only_on("tensorflow"))
            for s in ([0.5, 0.3, 0.2], [0.4, 0.3, 0.2, 0.1], [0.3, 0.25, 0.2, 0.15, 0.1])
        ),
    ],
    ids=len,
)
def test_model_and_samples_give_each_mode_its_share(shares):
    prototypes, x = mixture(shares, len(shares))
    rbm = kd.RBMLayer(12, seed=0)
    rbm.fit(x, epochs=30, verbose=0)

    def shares_of(rows, weights):
        return np.bincount(((rows[:, None] - prototypes) ** 2).sum(axis=2).argmin(axis=1), weights, len(shares))

    (kernel, b, c), h = parameters(rbm), (np.arange(4096)[:, None] >> np.arange(12)) & 1
    fields = h @ kernel.T + b
    np.testing.assert_allclose(
        shares_of(sigmoid(fields), softmax(h @ c + np.logaddexp(0, fields).sum(1))), shares, atol=0.05
    )
    np.testing.assert_allclose(shares_of(rbm.sample(2000, 300), None) / 2000, shares, atol=0.05)


@pytest.mark.slow
def test_samples_follow_the_model_not_its_training_chains():
    rbm = make_rbm(8, 4, 0, visible="spin", hidden="spin")
    rbm.compile(keras.optimizers.SGD(0.0))
    rbm.fit(np.ones((8, 8)), verbose=0)  # leaves the chains evenly spread
    rbm.set_weights([np.full((8, 4), 1.5), np.full(8, 0.1), np.zeros(4)])
    exact = Enumerated(rbm)
    for model in (rbm, kd.DeepBeliefNetwork([rbm])):
        assert (model.sample(2000, 100).mean(axis=1) > 0).mean() == pytest.approx(
            exact.p_v @ (exact.v.mean(1) > 0), abs=0.03
        )


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["bernoulli", "spin", kd.units.Categorical(2)], ids=str)
def test_jumps_alone_reach_the_enumerated_distribution(hidden):
    rbm, noise = make_rbm(3, 4, 0.5, hidden=hidden), Noise(ops.convert_to_tensor(make_key(0)))
    exact, machine = Enumerated(rbm), rbm.trainer.generator().machine
    landmarks = ops.convert_to_tensor(np.random.default_rng(0).normal(size=(5, 4)), "float32")
    h = ops.convert_to_tensor(np.repeat(exact.h[:1], 20_000, axis=0), "float32")
    for _ in range(40):
        h = machine.jump(h, landmarks, noise)
    np.testing.assert_allclose((to_numpy(h)[:, None] == exact.h).all(axis=2).mean(axis=0), exact.p_h, atol=0.012)


@pytest.mark.slow
def test_a_collapsed_fit_says_so_and_keeps_sound_weights():
    x = mixture([0.5, 0.5], 0)[1][::10]
    rbm, sound = kd.RBMLayer(8, seed=0), []

    def wreck(epoch, logs):
        sound.append(rbm.get_weights())
        if epoch == 1:
            rbm.kernel.assign(np.full((64, 8), 30.0))

    with pytest.warns(RuntimeWarning, match="failed.*keeps the last weights"):
        rbm.fit(x, epochs=2, batch_size=8, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=wreck)], verbose=0)
    np.testing.assert_array_equal(rbm.get_weights()[0], sound[1][0])


def test_an_estimate_that_cannot_be_trusted_says_so_and_stays_possible(caplog):
    rbm = make_rbm(40, 40, 6.0)
    estimate = likelihood.log_likelihood(rbm, rbm.sample(20, 30, sampler="pcd"), steps=3, verbose=0)
    assert (estimate.reliable, "unreliable" in str(estimate), "Raise `steps`" in caplog.text) == (False, True, True)
    assert estimate.low < estimate.value <= estimate.high <= 0


def test_annealing_lengthens_until_the_directions_agree(monkeypatch):
    monkeypatch.setattr(likelihood, "_FIRST_STEPS", 2)
    rbm = make_rbm(40, 12)
    x = np.random.default_rng(0).random((100, 40)) < 0.5  # so the base model is far from the RBM
    hasty, patient = (likelihood.log_likelihood(rbm, x, "ais", steps=steps, verbose=0) for steps in (2, "auto"))
    assert (hasty.reliable, patient.reliable) == (False, True)
    assert patient.value == pytest.approx(likelihood.log_likelihood(rbm, x, "exact").value, abs=0.5)


@pytest.mark.slow
def test_an_unseeded_model_loaded_twice_gives_fresh_samples(bits, tmp_path):
    rbm = kd.RBMLayer(3)
    rbm.fit(bits, verbose=0)
    rbm.save(tmp_path / "rbm.keras")
    assert not np.array_equal(*(keras.saving.load_model(tmp_path / "rbm.keras").sample(9, 3) for _ in range(2)))
