"""Arrays, tensors, exports and threads give one result, and known cells come back as they were."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from catalogue import MODELS, train
from support import everywhere, low_rank, make_rbm, only_on

import keras_dbn as kd
from keras_dbn.backend import to_numpy


def with_a_gap(x):
    x = x[:4].astype("float32")
    x.reshape(4, -1)[1, 2] = np.nan
    return x


@pytest.mark.slow
@everywhere
@pytest.mark.parametrize(
    "name", ["rbm", "gaussian rbm", "untied autoencoder", "convolutional denoising", "deep machine"]
)
def test_a_tensor_with_a_gap_gives_what_the_array_does(name):
    make, x = MODELS[name]
    model, x = make(), with_a_gap(x)
    model.fit(MODELS[name][1], epochs=0, verbose=0)
    for method in (model.encode, model.reconstruct, model.anomaly_score):
        np.testing.assert_allclose(
            to_numpy(method(keras.ops.array(x))), method(x), rtol=1e-4, atol=1e-5, equal_nan=False
        )


@everywhere
def test_a_larger_model_learns_from_rows_with_gaps(bits):
    rbm, x = make_rbm(12, 3), with_a_gap(bits)
    model = keras.Sequential([keras.Input((12,)), rbm, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    before = rbm.get_weights()[0]
    assert np.isfinite(model.fit(x, np.ones(4), verbose=0).history["loss"][0])
    assert 0 < np.abs(rbm.get_weights()[0] - before).max() < 1


@only_on("tensorflow", "jax")
def test_a_saved_model_fills_a_gap(tmp_path):
    import tensorflow as tf

    make, x = MODELS["rbm"]
    model, x = train(make(), x), with_a_gap(x)
    model.export(tmp_path / "exported")
    loaded = tf.saved_model.load(tmp_path / "exported")
    np.testing.assert_allclose(loaded.serve(x), model.predict(x), atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(loaded.anomaly_score(x), model.anomaly_score(x), rtol=1e-4, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("level", [0, 1e7, 1.7e9])
@pytest.mark.parametrize(
    "form", [np.asarray, np.ndarray.tolist, lambda x: lambda: iter([x])], ids=["array", "list", "stream"]
)
def test_impute_gives_back_known_cells_unchanged(level, form):
    rng = np.random.default_rng(0)
    x = level + 3e6 * low_rank(rng, 50, 4, 1)
    x[rng.random(x.shape) < 0.2] = np.nan
    rbm, known = kd.RBMLayer(2, seed=0), ~np.isnan(x)
    rbm.fit(x, observed="nan", epochs=0, verbose=0)
    filled, draws = rbm.impute(form(x), steps=4), rbm.impute(form(x), num_samples=2, steps=4)
    for result in (filled, draws[:, 1]):
        assert (np.array_equal(result[known], x[known]), np.isfinite(result).all()) == (True, True)
    assert rbm.impute(x.astype("float32"), steps=4).dtype == "float32"


@everywhere
def test_threads_that_sample_from_a_seeded_model_each_get_their_own_draws():
    rbm = make_rbm(40, 3, 0.1)
    with ThreadPoolExecutor(8) as pool:
        drawn = list(pool.map(lambda _: rbm.sample(2, 2, sampler="pcd").tobytes(), range(200)))
    alone = make_rbm(40, 3, 0.1)
    assert set(drawn) == {alone.sample(2, 2, sampler="pcd").tobytes() for _ in range(200)}
    assert len(set(drawn)) == 200
