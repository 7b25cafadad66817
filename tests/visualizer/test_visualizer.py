import keras
import numpy as np
import pytest
from support import Enumerated, assert_same_weights, make_rbm, parameters, sigmoid

import keras_dbn as kd
from keras_dbn.backend import to_numpy


def cosines(a, b):
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.fixture
def dbn():
    return kd.DeepBeliefNetwork([make_rbm(4, 3, name="low"), make_rbm(3, 3, seed=1, name="top")])


def test_a_first_layer_optimum_is_the_filter_at_the_datas_length(digits):
    rbm = make_rbm(64, 128)
    found = kd.FeatureVisualizer(rbm, digits).maximize(0, restarts=2, report=True)
    (kernel, _, c), length = parameters(rbm), np.linalg.norm(digits, axis=(1, 2)).mean()
    assert found.inputs.shape == (128, 8, 8)
    assert cosines(found.inputs, kernel.T).min() > 0.999
    np.testing.assert_allclose(found.activations[:, 0], length * np.linalg.norm(kernel, axis=0) + c, rtol=1e-4)
    assert found.agreement.min() > 0.999


def test_a_deep_optimum_beats_a_search_of_the_circle():
    layers = [make_rbm(2, 6), make_rbm(6, 4, seed=1)]
    angles = np.linspace(0, 2 * np.pi, 5000)
    (w1, _, c1), (w2, _, c2) = map(parameters, layers)
    best = (sigmoid(2 * np.column_stack([np.cos(angles), np.sin(angles)]) @ w1 + c1) @ w2 + c2).max(axis=0)
    found = kd.FeatureVisualizer(layers, [[-2.0, 0.0]]).maximize(1, report=True)
    np.testing.assert_allclose(found.activations.max(axis=1), best, atol=1e-4)


def test_many_units_at_once_equal_one_by_one(monkeypatch):
    monkeypatch.setattr(kd.visualizer.features, "_MOST_CHUNK_ROWS", 100)
    viz = kd.FeatureVisualizer([make_rbm(16, 8, 0.5), make_rbm(8, 128)])
    together = viz.maximize(1, restarts=2, reduce="all")
    for unit in (0, 77, 127):
        np.testing.assert_allclose(viz.maximize(1, unit, 2, "all")[0], together[unit], atol=5e-3)
    np.testing.assert_allclose(viz.maximize(1, restarts=2, reduce="mean"), together.mean(axis=1), atol=1e-6)


def test_range_and_regularizers_shape_the_optimum(digits):
    viz = kd.FeatureVisualizer(make_rbm(64, 3), digits)
    boxed = viz.maximize(0, value_range=(0, 0.5))
    assert (boxed.min(), boxed.max()) == (0, 0.5)
    plain = viz.maximize(0)
    smooth, sparse = (viz.maximize(0, regularizer=r) for r in (kd.visualizer.total_variation(0.3), kd.visualizer.l1(1)))
    assert abs(np.diff(smooth)).sum() < 0.8 * abs(np.diff(plain)).sum()
    assert abs(sparse).sum() < 0.8 * abs(plain).sum()


def test_nested_convolutional_model():
    convolution = keras.layers.Conv2D(4, 6, activation="relu", name="conv")
    inner = keras.Sequential([keras.Input((6, 6, 3)), convolution, keras.layers.Flatten()])
    x = keras.Input((6, 6, 3))
    viz = kd.FeatureVisualizer(keras.Model(x, keras.layers.Dense(2, "softmax")(inner(x))))
    assert cosines(viz.maximize("conv", restarts=1), np.moveaxis(to_numpy(convolution.kernel), -1, 0)).min() > 0.999
    assert viz.maximize(-1, restarts=1).shape == (2, 6, 6, 3)
    assert convolution.activation is keras.activations.relu
    for method in (viz.sample, viz.combine):
        with pytest.raises(ValueError, match="Use `maximize`"):
            method("conv")


@pytest.mark.slow
def test_sample_mean_matches_enumeration(dbn):
    top, (kernel, b, _) = Enumerated(dbn.rbms[1]), parameters(dbn.rbms[0])
    means, viz = sigmoid(top.v @ kernel.T + b), kd.FeatureVisualizer(dbn)
    for others, states in [("free", top.h[:, 1] == 1), ("off", (top.h == [0, 1, 0]).all(axis=1))]:
        p = top.joint[:, states].sum(axis=1)
        estimate = viz.sample("top", 1, 4000, "mean", others=others, steps=20)
        np.testing.assert_allclose(estimate[0], p @ means / p.sum(), atol=0.015)
    on, off = (p @ means / p.sum() for p in (top.joint[:, top.h[:, 1] == state].sum(axis=1) for state in (1, 0)))
    np.testing.assert_allclose(viz.sample("top", 1, 4000, "difference", steps=20)[0], on - off, atol=0.015)
    assert set(np.unique(viz.sample(1, [0, 2], 5))) == {0, 1}
    np.testing.assert_allclose(dbn.sample(8000, 20).mean(axis=0), top.p_v @ means, atol=0.02)


def test_combine_is_the_product_of_kernels():
    layers = [make_rbm(9, 6), make_rbm(6, 5, seed=1), make_rbm(5, 4, seed=2)]
    w1, w2, w3 = (parameters(layer)[0] for layer in layers)
    viz = kd.FeatureVisualizer(kd.UnrolledAutoencoder(layers))
    np.testing.assert_allclose(viz.combine(2, top_k=None), (w1 @ w2 @ w3).T, atol=1e-4)
    strongest = abs(w2).argmax(axis=0)
    np.testing.assert_allclose(viz.combine(1, top_k=1), (w1[:, strongest] * w2[strongest, range(5)]).T, atol=1e-5)


def test_top_rows_across_chunks(digits, monkeypatch):
    monkeypatch.setattr(kd.visualizer.features, "_MOST_CHUNK_ROWS", 64)
    rbm = make_rbm(64, 3)
    order = np.argsort(-digits.reshape(-1, 64) @ parameters(rbm)[0], axis=0)[:5].T
    np.testing.assert_array_equal(kd.FeatureVisualizer(rbm, digits).top_rows(0, count=5), digits[order])


@pytest.mark.slow
def test_compare_draws_every_method_and_changes_nothing(dbn):
    before, twin = dbn.get_weights(), make_rbm(3, 3, seed=1)
    figure = kd.FeatureVisualizer(dbn, np.eye(4)).compare(1)
    assert len([axes for axes in figure.axes if axes.get_title()]) == 4
    assert_same_weights(dbn, before)
    np.testing.assert_array_equal(dbn.rbms[1].sample(9, 2), twin.sample(9, 2))


def test_bad_indices_list_what_is_valid(dbn):
    viz = kd.FeatureVisualizer(dbn)
    for layer in (2, "middle"):
        with pytest.raises(ValueError, match="0: 'low', 1: 'top'"):
            viz.maximize(layer)
    for units in (3, [-1], [0.5], []):
        with pytest.raises(ValueError, match="from 0 to 2"):
            viz.combine(0, units)


def test_stacks_that_are_not_belief_networks_are_refused():
    with pytest.raises(ValueError, match="defines no distribution"):
        kd.DeepBeliefNetwork([kd.RBMLayer(3), kd.DenoisingDense(2)])
    with pytest.raises(ValueError, match="must match"):
        kd.DeepBeliefNetwork([kd.RBMLayer(3), kd.RBMLayer(2, "gaussian")])
    with pytest.raises(ValueError, match=r"not generative\. Use `maximize`"):
        kd.FeatureVisualizer(kd.UnrolledAutoencoder([make_rbm(4, 2)])).sample(0)


def test_along_data_weighs_each_direction_by_its_spread():
    x = np.array([[4, 0, 1], [-4, 0, 1], [0, 1, 1], [0, -1, 1]], "float32")
    found = kd.FeatureVisualizer(make_rbm(3, 2), x).along_data(np.ones((1, 3)))
    np.testing.assert_allclose(found, [[1, 0.25, 0]], atol=1e-6)
