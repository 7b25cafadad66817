import catalogue
import numpy as np
import pytest
from scipy.stats import spearmanr
from support import Enumerated, low_rank, make_rbm

import keras_dbn as kd


@pytest.mark.slow
# A document may repeat a word at will; test_sparse_rows.py has an unusual one.
@pytest.mark.parametrize("name", [name for name in catalogue.MODELS if "counts" not in name])
def test_a_wild_row_scores_highest_and_its_column_is_named(name):
    make, x = catalogue.MODELS[name]
    model, rows = catalogue.train(make(), x, 5), x[:3].copy()
    wild, wilder = (9, 3) if x.ndim > 2 else (1, 1)
    rows.reshape(3, -1)[1, wild], rows.reshape(3, -1)[2, wilder] = 6 * x.max(), -1e30
    scores, by_column = model.anomaly_score(rows), model.anomaly_score(rows, by_column=True)
    assert np.inf > scores[2] > scores[1] > model.anomaly_score(x).max()
    assert by_column[1].argmax() == wild
    np.testing.assert_allclose(by_column.reshape(3, -1).sum(axis=1), scores, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(model.anomaly_score(rows[1:2]), scores[1:2], rtol=1e-5)


@pytest.mark.slow
def test_other_scores_take_a_wild_row_too(bits):
    rbm = kd.RBMLayer(4, seed=0)
    rbm.fit(bits, verbose=0)
    bits[7, 3] = 6.0
    for scores in (rbm.free_energy(bits), rbm.reconstruction_error(bits), -kd.likelihood.pseudo_likelihood(rbm, bits)):
        assert scores.argmax() == 7


def test_an_rbms_score_is_its_free_energy():
    rbm = make_rbm(4, 3)
    exact = Enumerated(rbm)
    np.testing.assert_allclose(rbm.anomaly_score(exact.v), exact.free_energy(exact.v), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: kd.RBMLayer(4, seed=0), lambda: kd.UnrolledAutoencoder([2], seed=0)])
def test_scores_are_free_of_the_columns_scales(make):
    x, scores = low_rank(np.random.default_rng(0), 200, 6, 2, 0.3), []
    for scales in (10.0 ** np.arange(6), 10.0 ** -np.arange(6)):
        model = make()
        model.fit(x * scales, epochs=2, verbose=0)
        scores.append(model.anomaly_score(x * scales))
    assert spearmanr(*scores).statistic > 0.99
