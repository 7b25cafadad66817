import keras
import numpy as np
import pytest
from support import Enumerated, assert_same_weights, checked_on, make_rbm

import keras_dbn as kd


def test_impute_matches_the_enumerated_conditional():
    rbm = make_rbm(5, 3)
    exact, observed, row = Enumerated(rbm), np.array([1, 0, 1, 0, 0], bool), np.array([1.0, 9, 0, np.nan, -9])
    p = exact.p_v * (exact.v[:, observed] == row[observed]).all(axis=1)
    expected = p @ exact.v / p.sum()
    np.testing.assert_allclose(
        rbm.impute(np.tile(row, (200, 1)), observed, steps=60).mean(axis=0), expected, atol=0.015
    )
    samples = rbm.impute(row[None], observed, num_samples=4000, steps=30)
    assert samples.shape == (1, 4000, 5)
    assert set(np.unique(samples)) == {0, 1}
    np.testing.assert_allclose(samples[0].mean(axis=0), expected, atol=0.035)


@pytest.mark.slow
def test_values_under_the_mask_change_nothing(bits):
    observed = np.random.default_rng(0).random(bits.shape) < 0.7
    results = []
    for filler, mask in [(0, observed), (77, observed), (np.nan, "nan")]:
        rbm = kd.RBMLayer(4, seed=0)
        history = rbm.fit(np.where(observed, bits, filler), observed=mask, validation_split=0.2, epochs=2, verbose=0)
        results.append((rbm, history.history))
    for rbm, history in results[1:]:
        assert_same_weights(rbm, results[0][0])
        assert history == results[0][1]
    assert np.isfinite(results[0][1]["val_loss"]).all()


@pytest.mark.slow
@checked_on("tensorflow")
def test_learns_real_valued_structure_through_gaps():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(800, 1)) + 0.2 * rng.normal(size=(800, 6))) * [0.01, 1, 100, 1, 1, 1] + 50
    gaps = np.where(rng.random(x.shape) < 0.3, np.nan, x)
    rbm = kd.RBMLayer(16, "gaussian", seed=0)
    rbm.fit(gaps, observed="nan", epochs=15, verbose=0)
    filled, missing = rbm.impute(gaps, steps=50), np.isnan(gaps)
    np.testing.assert_array_equal(filled[~missing], x[~missing])
    assert (((filled - x) / x.std(axis=0))[missing] ** 2).mean() < 0.35  # column means score 1


@pytest.mark.slow
def test_ratings_keep_one_active_unit_in_each_group():
    rng = np.random.default_rng(0)
    ratings, rated = np.eye(5)[rng.integers(5, size=(40, 3))], rng.random((40, 3, 1)) < 0.7
    rbm = kd.RBMLayer(4, kd.units.Categorical(5), seed=0)
    with pytest.raises(ValueError, match=r"sum to 1.*observed"):
        rbm.fit(ratings * rated, verbose=0)
    with pytest.raises(ValueError, match="wholly observed"):
        rbm.fit(ratings, observed=rng.random(ratings.shape) < 0.5, verbose=0)
    rbm.fit(ratings * rated, observed=rated, verbose=0)
    for drawn in (rbm.sample(20, 3), rbm.impute(ratings, rated, num_samples=2, steps=3)):
        assert set(np.unique(drawn)) == {0, 1}
        np.testing.assert_array_equal(drawn.sum(axis=-1), 1)


def test_bad_masks_are_refused(bits):
    rbm = make_rbm(12, 3)
    for x, mask, message in [
        (bits, np.ones((60, 5), bool), "data's shape"),
        (bits, np.full(12, 0.5), "True or 1"),
        (bits * np.nan, np.ones(12, bool), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            rbm.impute(x, mask)


@checked_on("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("loss", [None, "mse"])
def test_an_autoencoder_learns_through_gaps_and_never_reads_them(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1)) * [1, -2, 3, 1, 2, 1] + 0.1 * rng.normal(size=(400, 6)) + 50
    observed, models = rng.random(x.shape) < 0.75, [kd.UnrolledAutoencoder([8, 1], seed=0) for _ in range(2)]
    for model, filler in zip(models, (np.nan, 1e9), strict=True):
        model.compile(loss=loss)
        model.fit(np.where(observed, x, filler), observed=observed, epochs=60, batch_size=40, verbose=0)
    assert_same_weights(*models)
    gappy = np.where(observed, x, np.nan)
    assert ((model.reconstruct(gappy) - x)[~observed] ** 2).mean() < 0.15 * x.var(axis=0).mean()
    mixed = np.vstack([x[:3], gappy[:9]])
    np.testing.assert_allclose(model.encode(mixed)[:3], model.encode(x[:3]), atol=1e-5)
    assert not model.anomaly_score(gappy, by_column=True)[~observed].any()


def test_a_callback_may_evaluate_complete_rows_during_a_fit_with_gaps(bits):
    gappy = np.where(np.indices(bits.shape).sum(axis=0) % 4 > 0, bits, np.nan)
    plain, watched = (kd.RBMLayer(4, seed=0) for _ in range(2))
    watcher = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: watched.evaluate(bits, verbose=0))
    watched.fit(gappy, observed="nan", epochs=2, callbacks=[watcher], verbose=0)
    plain.fit(gappy, observed="nan", epochs=2, verbose=0)
    assert_same_weights(watched, plain)
