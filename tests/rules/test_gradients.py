"""What the layers hand to the optimizer, against finite differences of NumPy references."""

import keras
import numpy as np
import pytest
from support import Enumerated, everywhere, finite_differences, gradient_of_one_step, make_rbm, parameters, sigmoid

import keras_dbn as kd
from keras_dbn.backend import to_numpy

pytestmark = [everywhere, pytest.mark.slow]

MEAN_FIELD = kd.samplers.CD(sample_visible=False, sample_hidden=False)


def free_energy(v, kernel, b, c):
    return -v @ b - np.logaddexp(0, v @ kernel + c).sum(axis=1)


def mean_field_gap_gradient(x, kernel, b, c, weight=None, penalty=lambda: 0):
    negative = sigmoid(sigmoid(x @ kernel + c) @ kernel.T + b)

    def gap():
        return (
            np.average(free_energy(x, kernel, b, c) - free_energy(negative, kernel, b, c), weights=weight) + penalty()
        )

    return finite_differences(gap, [kernel, b, c])


def assert_all_close(actual, expected, atol):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=atol)


@pytest.mark.parametrize("seed", range(3))
def test_closed_form_is_the_derivative_of_the_free_energy_gap(bits, seed):
    rbm = make_rbm(12, 5, seed=seed, sampler=MEAN_FIELD, centered=False)
    weight = np.random.default_rng(seed).random(len(bits))
    expected = mean_field_gap_gradient(bits, *parameters(rbm), weight)
    assert_all_close(gradient_of_one_step(rbm, bits, sample_weight=weight), expected, 1e-5)


@pytest.mark.parametrize("sampler", [kd.samplers.CD(30), kd.samplers.PCD(30, 20_000)], ids=str)
def test_long_chains_give_the_exact_likelihood_gradient(sampler):
    rbm = make_rbm(4, 3, sampler=sampler, centered=False)
    x = (np.random.default_rng(0).random((20_000, 4)) < 0.3).astype("float32")
    exact, arrays = Enumerated(rbm), parameters(rbm)

    def loss():
        return free_energy(x, *arrays).mean() + np.logaddexp.reduce(-free_energy(exact.v, *arrays))

    assert_all_close(gradient_of_one_step(rbm, x), finite_differences(loss, arrays), 0.015)


def test_gaussian_variance_follows_the_exact_likelihood_gradient():
    rbm = make_rbm(2, 3, 0.5, visible="gaussian", centered=False)
    log_std, x = np.array([0.3, -0.4]), np.random.default_rng(0).normal(size=(50, 2))
    rbm.visible_log_std.assign(log_std)
    exact = Enumerated(rbm)
    expected = finite_differences(lambda: log_std.sum() - exact.log_p(x / np.exp(log_std)).mean(), [log_std])
    np.testing.assert_allclose(gradient_of_one_step(rbm, x)[3], expected[0], atol=1e-4)


def test_centering_is_plain_descent_in_centered_coordinates(bits):
    rbm = make_rbm(12, 5, sampler=MEAN_FIELD)
    kernel, b, c = mean_field_gap_gradient(bits, *parameters(rbm))
    v_mean = bits.mean(axis=0)
    h_mean = sigmoid(v_mean @ parameters(rbm)[0] + parameters(rbm)[2])
    centered = kernel - np.outer(v_mean, c) - np.outer(b, h_mean)
    assert_all_close(gradient_of_one_step(rbm, bits), [centered, b - centered @ h_mean, c - v_mean @ centered], 1e-5)


def test_regularizers_add_their_gradient(bits):
    options = {"kernel_regularizer": keras.regularizers.L2(0.1), "bias_regularizer": keras.regularizers.L1(0.2)}
    rbm = make_rbm(12, 5, sampler=MEAN_FIELD, centered=False, **options)
    kernel, b, c = parameters(rbm)
    expected = mean_field_gap_gradient(
        bits, kernel, b, c, penalty=lambda: 0.1 * (kernel**2).sum() + 0.2 * (abs(b).sum() + abs(c).sum())
    )
    assert_all_close(gradient_of_one_step(rbm, bits), expected, 1e-5)


def test_denoising_layer_descends_tied_cross_entropy(bits):
    layer = kd.DenoisingDense(4, corruption=None, visible="bernoulli", bias_initializer="random_normal", centered=False)
    layer.build((None, 12))
    layer.kernel.assign(np.random.default_rng(0).normal(size=(12, 4)))
    kernel, b, c = parameters(layer)
    noisy = np.clip(bits + 0.2, 0, 1)

    def loss():
        p = sigmoid(sigmoid(noisy @ kernel + c) @ kernel.T + b)
        return -(bits * np.log(p) + (1 - bits) * np.log(1 - p)).sum(axis=1).mean()

    assert_all_close(gradient_of_one_step(layer, noisy, y=bits), finite_differences(loss, [kernel, b, c]), 1e-5)


def test_corruption_moves_only_the_start_of_an_rbms_chains(bits):
    blank = kd.corruption.Masking(0.999999)
    rbm = make_rbm(12, 5, sampler=MEAN_FIELD, centered=False, corruption=blank)
    kernel, b, c = parameters(rbm)
    negative = sigmoid(sigmoid(c) @ kernel.T + b)
    expected = finite_differences(
        lambda: free_energy(bits, kernel, b, c).mean() - free_energy(negative[None], kernel, b, c)[0], [kernel, b, c]
    )
    assert_all_close(gradient_of_one_step(rbm, bits), expected, 1e-5)


def test_denoising_target_is_clean():
    layer = kd.DenoisingDense(4, kd.corruption.Masking(0.9), bias_initializer="zeros", kernel_initializer="zeros")
    layer.build((None, 6))
    # With zero weights every output is 0.5, so a clean all-ones target pulls each bias by 0.5.
    np.testing.assert_allclose(gradient_of_one_step(layer, np.ones((30, 6)))[1], -0.5, atol=1e-6)


def test_autoencoder_gradient_sums_both_uses_of_each_kernel(bits):
    model = kd.UnrolledAutoencoder([make_rbm(12, 4), make_rbm(4, 2, hidden="gaussian", seed=1)], centered=False)
    w1, b1, c1, w2, b2, c2 = arrays = [to_numpy(weight).astype("float64") for weight in model.trainable_weights]

    def loss():
        logits = sigmoid((sigmoid(bits @ w1 + c1) @ w2 + c2) @ w2.T + b2) @ w1.T + b1
        return (np.logaddexp(0, logits) - bits * logits).sum(axis=1).mean()

    assert_all_close(gradient_of_one_step(model, bits), finite_differences(loss, arrays), 1e-4)


@pytest.mark.parametrize("tied", [True, False])
def test_centered_autoencoder_step_is_descent_in_centered_coordinates(bits, tied):
    model = kd.UnrolledAutoencoder([make_rbm(12, 4)], tied)
    up, b, c = parameters(model.blocks[0])
    down = up if tied else up.copy()
    v_mean, h_mean = bits.mean(axis=0), sigmoid(bits @ up + c).mean(axis=0)
    b, c = b + down @ h_mean, c + v_mean @ up

    def loss():
        logits = (sigmoid((bits - v_mean) @ up + c) - h_mean) @ down.T + b
        return (np.logaddexp(0, logits) - bits * logits).sum(axis=1).mean()

    up_step, b_step, c_step, down_step = finite_differences(loss, [up, b, c, down])
    expected = [up_step, b_step - down_step @ h_mean, c_step - v_mean @ up_step] + ([] if tied else [down_step])
    assert_all_close(gradient_of_one_step(model, bits), expected, 1e-4)


@pytest.mark.parametrize("kind", [kd.RBMLayer, kd.DenoisingDense])
def test_sparsity_pushes_each_bias_by_the_excess_activity(bits, kind):
    steps = []
    for cost in (0, 2):
        layer = kind(4, visible="bernoulli", sparsity=0.2, sparsity_cost=cost, centered=False, seed=0)
        layer.build((None, 12))
        layer.set_weights([np.zeros((12, 4)), *layer.get_weights()[1:2], np.zeros(4), *layer.get_weights()[3:]])
        steps.append(gradient_of_one_step(layer, bits)[2])
    np.testing.assert_allclose(steps[1] - steps[0], 2 * (0.5 - 0.2), atol=1e-5)


@pytest.mark.parametrize("kind", ["rbm", "autoencoder"])
def test_bfloat16_gradients_are_the_float32_ones_rounded(bits, kind):
    def gradient(dtype):
        rbm = make_rbm(12, 4, 0.5, sampler=MEAN_FIELD, dtype=dtype)
        if kind == "rbm":
            return gradient_of_one_step(rbm, bits)
        top = make_rbm(4, 4, 0.5, seed=1, dtype=dtype)
        return gradient_of_one_step(kd.UnrolledAutoencoder([rbm, top], tied=False), bits)

    # One step of bfloat16 at 1. Processors without it round in other places than those with it.
    assert_all_close(gradient("mixed_bfloat16"), gradient("float32"), 2**-7)


@pytest.mark.parametrize("shape", [(9, 3), (3, 9), (2, 2, 2, 3)])
def test_an_orthogonal_step_keeps_the_directions_and_evens_their_lengths(shape):
    rng, weight = np.random.default_rng(0), keras.Variable(np.zeros(shape, "float32"))
    left, _, right = np.linalg.svd(rng.normal(size=shape).reshape(-1, shape[-1]), full_matrices=False)
    gradient = (left * [1e-3, 3e-4, 5e-5] @ right).reshape(shape).astype("float32")
    kd.DecayingAdam(1.0, orthogonal=True).apply([keras.ops.array(gradient)], [weight])
    lengths = -left.T @ to_numpy(weight).reshape(-1, shape[-1]) @ right.T / np.sqrt(max(len(left), shape[-1]))
    np.testing.assert_allclose(lengths, np.diag(np.diag(lengths)), atol=1e-3)
    np.testing.assert_allclose(np.diag(lengths), 0.19, atol=0.06)
