"""Convolutional levels against Keras's `Conv2D`, and against the dense level that each one stands for."""

import itertools

import keras
import numpy as np
import pytest
import scipy.sparse
from keras import ops
from support import Enumerated, checked_on, finite_differences, gradient_of_one_step, make_rbm, parameters, sigmoid

import keras_dbn as kd
from keras_dbn.backend import backend, to_numpy
from keras_dbn.couplings import Convolution


def randomized(layer, shape, seed=0, scale=0.7):
    layer.build((None, *shape))
    rng = np.random.default_rng(seed)
    for weight in (layer.kernel, layer.visible_bias, layer.hidden_bias):
        weight.assign(rng.normal(0, scale, tuple(weight.shape)))
    return layer


def matrix(kernel, shape, stride):
    """The dense kernel of a convolution whose padding is all at the far ends."""
    outputs = [-(-size // stride) for size in shape[:2]]
    dense = np.zeros((shape[0] + len(kernel), shape[1] + len(kernel), kernel.shape[2], *outputs, kernel.shape[3]))
    for i, j in itertools.product(*map(range, outputs)):
        dense[i * stride : i * stride + len(kernel), j * stride : j * stride + len(kernel), :, i, j] = kernel
    return dense[: shape[0], : shape[1]].reshape(np.prod(shape), -1)


def tiny(**options):
    """3x3 pixels under 2x2 positions of two filters, and the dense RBM with the same distribution."""
    rbm, dense = randomized(kd.ConvRBMLayer(2, 2, 2, seed=0, **options), (3, 3)), make_rbm(9, 8)
    kernel, b, c = parameters(rbm)
    dense.set_weights([matrix(kernel, (3, 3), 2), b, np.tile(c, 4)])
    return rbm, dense


@pytest.mark.parametrize("seed", range(12))
def test_any_window_matches_conv2d_and_its_transposes(seed):
    rng = np.random.default_rng(seed)
    shape, size, other = (*rng.integers(7, 11, 2).tolist(), 1 + seed % 3), *rng.integers(1, [[5], [4]], (2, 2)).tolist()
    window = {"strides": other} if seed % 4 else {"dilation_rate": np.minimum(other, 2).tolist()}
    window["padding"] = ("same", "valid")[seed // 2 % 2]
    coupling = Convolution(size, **window, row_shape=shape, units=2)
    v, kernel, h = (
        rng.normal(size=one).astype("float32")
        for one in [(3, *shape), coupling.kernel_shape, (3, *coupling.code_shape)]
    )
    expected = to_numpy(ops.conv(v, kernel, **window))
    weights, flat_v, flat_h = ops.array(kernel), ops.array(v.reshape(3, -1)), ops.array(h.reshape(3, -1))
    assert expected.shape == h.shape
    for found in (coupling.up(weights, flat_v), backend.loop(1, lambda *_: coupling.up(weights, flat_v))):
        np.testing.assert_allclose(to_numpy(found), expected.reshape(3, -1), atol=1e-4)
    for found, partner in [(coupling.down(weights, flat_h), flat_v), (coupling.gradient(flat_v, flat_h), weights)]:
        assert found.shape == partner.shape
        assert float(ops.sum(found * partner)) == pytest.approx((expected * h).sum(), abs=2e-3)


@pytest.mark.slow
def test_likelihood_samples_and_filling_match_enumeration():
    rbm, dense = tiny()
    exact = Enumerated(dense)
    x = exact.draw(50)
    assert kd.likelihood.exact_log_partition(rbm) == pytest.approx(exact.log_z, abs=1e-4)
    estimate = kd.likelihood.log_likelihood(rbm, x, "ais", steps=300, verbose=0)
    assert [estimate.forward, estimate.reverse] == pytest.approx([exact.log_p(x).mean()] * 2, abs=0.1)
    pseudo = [kd.likelihood.pseudo_likelihood(model, x) for model in (rbm, dense)]
    np.testing.assert_allclose(*pseudo, atol=1e-4)
    v = rbm.sample(8000, 30, sampler="pcd").reshape(-1, 9)
    np.testing.assert_allclose(v.T @ v / len(v), exact.v.T * exact.p_v @ exact.v, atol=0.025)
    np.testing.assert_allclose(rbm.encode(scipy.sparse.csr_array(x)), rbm.encode(x))


@checked_on("tensorflow", "torch")
@pytest.mark.slow
def test_the_update_follows_the_exact_likelihood():
    rbm, dense = tiny(sampler=kd.samplers.PCD(10, 20_000), centered=False)
    x, weights, exact = (
        (np.random.default_rng(0).random((40, 9)) < 0.3).astype("float32"),
        parameters(rbm),
        Enumerated(dense),
    )

    def loss():
        kernel, b, c = matrix(weights[0], (3, 3), 2), weights[1], np.tile(weights[2], 4)
        data, every = (v @ b + np.logaddexp(0, v @ kernel + c).sum(axis=1) for v in (x, exact.v))
        return np.logaddexp.reduce(every) - data.mean()

    for found, expected in zip(gradient_of_one_step(rbm, x), finite_differences(loss, weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.025)


@checked_on("tensorflow", "torch")
@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_fine_tuning_gradients_match_finite_differences(tied):
    layers = [
        randomized(kd.ConvRBMLayer(2, 2, 2), (5, 3, 2)),
        randomized(kd.DenoisingConv2D(3, 2, 2, visible="bernoulli"), (3, 2, 2), seed=1),
    ]
    model, x = kd.UnrolledAutoencoder(layers, tied, centered=False), np.random.default_rng(0).random((4, 30))
    weights = [to_numpy(weight).astype("float64") for weight in model.trainable_weights]
    blocks = list(
        zip([weights[: len(weights) // 2], weights[len(weights) // 2 :]], [(5, 3, 2), (3, 2, 2)], strict=True)
    )

    def loss():
        h = x
        for (kernel, _, c, *_), shape in blocks:
            field = h @ matrix(kernel, shape, 2)
            h = sigmoid(field + np.tile(c, field.shape[1] // len(c)))
        for (kernel, b, _, *own), shape in reversed(blocks):
            h = sigmoid(h @ matrix([kernel, *own][-1], shape, 2).T + b)
        return -(x * np.log(h) + (1 - x) * np.log(1 - h)).sum(axis=1).mean()

    for found, expected in zip(gradient_of_one_step(model, x), finite_differences(loss, weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@checked_on("tensorflow", "torch")
@pytest.mark.slow
def test_a_centered_step_is_the_gradient_in_centered_coordinates():
    x = np.random.default_rng(0).random((6, 9)).astype("float32")
    layers = [randomized(kd.DenoisingConv2D(2, 2, 2, corruption=None, visible="bernoulli"), (3, 3)) for _ in range(2)]
    kernel, b, c = parameters(layers[0])
    means = x.mean(axis=0), layers[0].predict(x).mean(axis=0).ravel()

    def shifts(kernel):
        dense = matrix(kernel, (3, 3), 2)
        return 0, dense @ means[1], (means[0] @ dense).reshape(4, 2).mean(axis=0)

    def plain():
        return [value - shift for value, shift in zip(centered, shifts(centered[0]), strict=True)]

    def loss():
        kernel, b, c = plain()
        dense = matrix(kernel, (3, 3), 2)
        field = sigmoid(x @ dense + np.tile(c, 4)) @ dense.T + b
        return (np.logaddexp(0, field) - x * field).sum(axis=1).mean()

    centered = [value + shift for value, shift in zip((kernel, b, c), shifts(kernel), strict=True)]
    centered = [value - step for value, step in zip(centered, finite_differences(loss, centered), strict=True)]
    gradient_of_one_step(layers[1], x)
    for found, expected in zip(parameters(layers[1]), plain(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
def test_a_unit_is_a_filter_at_the_middle():
    low, top = randomized(kd.ConvRBMLayer(2, 2, 2), (6, 6)), randomized(kd.ConvRBMLayer(3, 2, 2), (3, 3, 2), seed=1)
    viz, first = kd.FeatureVisualizer([low, top]), matrix(parameters(low)[0], (6, 6), 2)
    expected = (first @ matrix(parameters(top)[0], (3, 3, 2), 2))[:, -3:].T
    np.testing.assert_allclose(viz.combine(1).reshape(3, -1), expected, atol=1e-5)
    filters = first[:, 8:10].T / np.linalg.norm(first[:, 8:10], axis=0)[:, None]
    np.testing.assert_allclose(viz.maximize(0, norm=1).reshape(2, -1), filters, atol=0.01)
    flat = kd.FeatureVisualizer(low, np.eye(36))
    assert flat.compare(0, num_samples=2).axes[0].images[0].get_array().shape == (4, 7, 3)  # two tiles of 2x2


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [4, kd.ConvRBMLayer(2, 3)], r"gives rows of shape \(4,\).*takes images"),
        (lambda: [kd.ConvRBMLayer(2, 3, 4), kd.ConvRBMLayer(2, 3, padding="valid")], r"\(2, 2, 2\).*does not fit"),
        (lambda: [kd.ConvRBMLayer(2, 3, 2), make_rbm(30, 2)], r"shape \(4, 4, 2\).*shape \(30,\)"),
        (lambda: [kd.ConvRBMLayer(2, 3, 2, dilation_rate=2)], "cannot both be above 1"),
        (lambda: [kd.DenoisingConv2D(2, (3, 0))], "`kernel_size` must be an integer"),
        (lambda: [kd.DenoisingConv2D(2, 3, groups=2)], "`groups` can only be 1"),
    ],
)
def test_a_stack_that_cannot_chain_is_refused_before_any_training(layers, message, digits):
    never = keras.callbacks.LambdaCallback(on_train_begin=lambda _: pytest.fail("It trained."))
    with pytest.raises(ValueError, match=message):
        kd.greedy_pretrain(layers(), digits, callbacks=[never])


def test_flat_rows_are_not_taken_for_images(digits):
    layer = kd.ConvRBMLayer(2, 3, activation=keras.activations.relu)
    with pytest.raises(ValueError, match=r"shape \(64,\): it takes images"):
        layer.fit(digits.reshape(-1, 64))
    assert (layer.visible, layer.hidden) == (kd.units.Auto(), kd.units.ReLU())
