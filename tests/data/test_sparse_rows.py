"""Word counts, ratings, and sparse matrices that stay sparse."""

import functools
import tracemalloc

import keras
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from support import assert_same_weights

import keras_dbn as kd
from keras_dbn.data.sources import Reader
from keras_dbn.data.stats import stats_of

QUICK = {"batch_size": 50, "verbose": 0}


def documents(count=300):
    """Three topics of 40 words each. The first document is empty."""
    rng = np.random.default_rng(0)
    topics, p = np.arange(count) % 3, np.repeat(np.eye(3), 40, axis=1) * rng.uniform(0.5, 1, 120) + 0.01
    lengths = rng.integers(5, 40, count) * (np.arange(count) > 0)
    return scipy.sparse.csr_array(rng.multinomial(lengths, (p / p.sum(axis=1, keepdims=True))[topics])), topics


def ratings():
    """Half stars from two opposite tastes, and those that are known."""
    rng = np.random.default_rng(0)
    stars = 3 + np.outer(rng.choice([-1, 1], 300), rng.choice([-1, 1], 60)) + rng.normal(0, 0.3, (300, 60))
    stars = ((stars + rng.normal(0, 0.4, (300, 1))) * 2).round().clip(1, 10) / 2
    return stars, scipy.sparse.csr_array(stars * (rng.random(stars.shape) < 0.2))


@functools.cache
def topic_model():
    rbm = kd.RBMLayer(6, seed=0)
    rbm.fit(documents()[0], epochs=25, **QUICK)
    return rbm


@pytest.mark.slow
def test_counts_are_found_and_predicted_as_the_equations_say():
    rbm, x = topic_model(), documents()[0].toarray()
    assert rbm.visible == kd.units.Counts()
    kernel, visible_bias, hidden_bias, _ = rbm.get_weights()
    z = np.log1p(x)
    h = scipy.special.expit(4 * z / np.linalg.norm(z, axis=1, keepdims=True).clip(1e-9) @ kernel + hidden_bias)
    p = scipy.special.softmax(h @ kernel.T + visible_bias, axis=1)
    np.testing.assert_allclose(rbm.encode(x), h, atol=1e-5)
    np.testing.assert_allclose(rbm.reconstruct(x), p * x.sum(axis=1, keepdims=True), atol=1e-4)
    assert 40 < kd.likelihood.perplexity(rbm, x) < 65  # the true topics give about 46, and no topics 120
    mixed = np.vstack([x[1:20], np.arange(120) % 8 == 0])
    assert rbm.anomaly_score(mixed).argmax() == 19
    for call, message in [
        (lambda: rbm.sample(1), "cannot draw"),
        (lambda: kd.likelihood.log_likelihood(rbm, x), "perplexity"),
        (lambda: kd.RBMLayer(2, "counts").fit(x - 1), "cannot be negative"),
        (lambda: kd.RBMLayer(2, "counts", sampler="cd"), "masked prediction"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_sampler_that_the_user_chose_is_kept():
    x, rbm = documents(60)[0], kd.RBMLayer(2, sampler="cd")
    rbm.fit(x, epochs=0, verbose=0)
    assert (rbm.visible, rbm.sampler) == (kd.units.Gaussian(), kd.samplers.CD())
    assert kd.greedy_pretrain([2], x, 0, verbose=0).input_units == kd.units.Counts()


def test_top_words_and_optima_belong_to_one_topic():
    visualizer = kd.FeatureVisualizer(topic_model(), documents()[0])
    strongest = int(np.abs(topic_model().get_weights()[0]).sum(axis=0).argmax())
    words = visualizer.top_words(0, np.arange(120), strongest, 5)[0]
    best = visualizer.maximize(0, strongest, restarts=1)[0]
    assert (best >= 0).all()
    assert (best % 1 == 0).all()
    assert best[words].min() > 0
    np.testing.assert_array_equal(words, np.argsort(-topic_model().get_weights()[0][:, strongest])[:5])


@pytest.mark.slow
def test_an_autoencoder_of_counts_sorts_the_topics(tmp_path):
    x, topics = documents()
    model = kd.greedy_pretrain([12, 2], x, 5, visible="counts", seed=0, **QUICK)
    model.fit(x, epochs=15, **QUICK)
    likeliest = model.decode(model.encode(x)).reshape(-1, 3, 40).sum(axis=2).argmax(axis=1)
    assert (likeliest == topics).mean() > 0.95
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras").encode(x), model.encode(x))


@pytest.mark.slow
def test_stored_ratings_are_learned_and_serve_new_users():
    (stars, known), rbm = ratings(), kd.RBMLayer(8, seed=0)
    rbm.fit(known[:250], observed="stored", validation_data=known[250:], epochs=60, **QUICK)
    new, unknown = known[250:], known[250:].toarray() == 0
    filled = rbm.impute(new, observed="stored")
    np.testing.assert_array_equal(filled[~unknown], stars[250:][~unknown])
    assert np.sqrt(((filled - stars[250:])[unknown] ** 2).mean()) < 0.7  # user and item means give 1.1
    np.testing.assert_allclose(rbm.encode(new), rbm.encode(np.where(unknown, np.nan, stars[250:])), atol=1e-5)
    top, wanted = rbm.top_items(new, 3), np.sort(np.where(unknown, filled, -1), axis=1)[:, :-4:-1]
    np.testing.assert_allclose(np.take_along_axis(filled, top, axis=1), wanted, atol=1e-5)
    assert (rbm.top_items(new[:1], 70) == -1).sum() == 10 + new[:1].nnz
    nobody = rbm.impute(scipy.sparse.csr_array((1, 60)))
    assert 2 < nobody.min() < nobody.max() < 4


def test_a_stored_zero_is_known_and_a_second_value_is_refused():
    x = scipy.sparse.coo_array(([0.0, 2.0, 1.0], ([0, 0, 1], [0, 1, 1])), (2, 3))
    np.testing.assert_array_equal(
        Reader("float32").read(x, observed="stored").table.x, [[0, 2, np.nan], [np.nan, 1, np.nan]]
    )
    for given, message in [
        (scipy.sparse.coo_array(([4, 5], ([1, 1], [2, 2]))), "row 1, column 2"),
        (x.toarray(), "sparse"),
    ]:
        with pytest.raises(ValueError, match=message):
            kd.RBMLayer(2).fit(given, observed="stored")


def test_a_model_remembers_that_only_stored_entries_are_known(tmp_path):
    known, rbm = ratings()[1][:40, :20], kd.RBMLayer(2, seed=0)
    rbm.fit(known.todok(), observed="stored", epochs=0, verbose=0)
    rbm.save(tmp_path / "model.keras")
    gappy = np.where(known.toarray() > 0, known.toarray(), np.nan)
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras").encode(known), rbm.encode(gappy), atol=1e-6
    )


@pytest.mark.slow
def test_one_hot_ratings_learn_too():
    (stars, known), rbm = ratings(), kd.RBMLayer(8, kd.units.Categorical(5), seed=0)
    one_hot, rated = np.eye(5)[np.ceil(stars).astype(int) - 1], known.toarray()[..., None] > 0
    rbm.fit(one_hot, observed=rated, epochs=60, **QUICK)
    error = (rbm.impute(one_hot, rated) @ np.arange(1, 6) - np.ceil(stars))[~rated[..., 0]]
    assert np.sqrt((error**2).mean()) < 0.75 * np.ceil(stars).std()
    best = kd.FeatureVisualizer(rbm).maximize(0, 3, restarts=1)[0]
    np.testing.assert_array_equal(best, np.eye(5)[rbm.get_weights()[0][:, 3].reshape(60, 5).argmax(axis=1)])


@pytest.mark.parametrize("observed", [None, "stored"])
def test_a_sparse_survey_equals_the_dense_one(observed):
    x, weight = ratings()[1], np.random.default_rng(0).random(300)
    sparse, dense = (Reader("float32", most_dense_bytes=most).read(x, None, weight, observed) for most in (0, 2**30))
    assert sparse.table is None
    for name in ("lows", "highs", "mean", "std", "known", "nonzero"):
        np.testing.assert_allclose(*(getattr(stats_of(rows), name) for rows in (sparse, dense)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("visible", ["counts", "gaussian", "bernoulli"])
def test_sparse_and_dense_rows_give_the_same_model_and_codes(visible):
    x = documents(100)[0].astype("float32")
    x, models = x / x.max(), [kd.UnrolledAutoencoder([5, 2], visible=visible, seed=0) for _ in range(2)]
    for model, data in zip(models, (x, x.toarray()), strict=True):
        model.fit(data, **QUICK)
    assert_same_weights(*models)
    np.testing.assert_allclose(model.encode(x), model.encode(x.toarray()), atol=1e-4)


def test_encoding_takes_memory_for_the_stored_entries_alone():
    x = scipy.sparse.random_array((2000, 500_000), density=2e-5, format="csr", rng=0)
    rbm = kd.RBMLayer(2, "counts", seed=0)
    rbm.build(x.shape)
    rbm.encode(x)
    tracemalloc.start()
    codes, peak = rbm.encode(x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 4 * x.shape[1]  # three dense rows
    np.testing.assert_allclose(codes[:2], rbm.encode(x[:2].toarray()), atol=1e-6)
