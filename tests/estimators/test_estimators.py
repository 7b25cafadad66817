import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import checked_on, low_rank, people, sigmoid

from keras_dbn.estimators import (
    AutoencoderTransformer,
    DBNClassifier,
    DBNRegressor,
    RBMImputer,
    RBMOutlierDetector,
    RBMTransformer,
)


@pytest.mark.slow
@parametrize_with_checks(
    [
        RBMTransformer(3, n_iter=1, batch_size=64),
        AutoencoderTransformer(hidden_layer_sizes=(), pretrain_epochs=1, epochs=1, batch_size=64),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [
        RBMImputer(3, epochs=1),
        RBMOutlierDetector(3, epochs=1),
        *(network((16,), pretrain_epochs=1, epochs=1) for network in (DBNClassifier, DBNRegressor)),
    ]
)
def test_scikit_learn_conventions_for_tables(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_estimators_take_a_mixed_frame_with_gaps():
    whole = people(700)
    frame = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.1)
    x, options = frame.drop(columns=["city", "age"]), {"pretrain_epochs": 3, "random_state": 0}
    few = DBNClassifier((16,), **options).fit(x[:30], whole["city"][:30], X_unlabelled=x[30:600])
    assert few.score(x[600:], whole["city"][600:]) > 0.85
    assert DBNRegressor((16, 8), **options).fit(x[:600], whole["age"][:600]).score(x[600:], whole["age"][600:]) > 0.8
    assert RBMImputer(8, epochs=1).fit_transform(frame)["city"].notna().all()
    detector = RBMOutlierDetector(8, epochs=3, contamination=0.05, random_state=0).fit(frame)
    assert (detector.predict(frame) == -1).sum() == 35
    assert detector.predict(whole[:1].assign(income=1e6)) == -1


def test_a_regressor_keeps_small_differences_of_a_large_target():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = 1.7e9 + 10 * x[:, 0]
    assert DBNRegressor((16,), pretrain_epochs=0, random_state=0).fit(x, y).score(x, y) > 0.8


@pytest.mark.slow
def test_score_is_the_likelihood(bits):
    short, long = (RBMTransformer(4, n_iter=n, sampler="pcd", random_state=0).fit(bits) for n in (1, 40))
    assert -12 * np.log(2) < short.score(bits) < long.score(bits) - 1 < 0


@pytest.mark.slow
def test_attributes_mean_what_they_do_in_bernoulli_rbm(bits):
    ours, theirs = RBMTransformer(4, learning_rate=0.1, random_state=0).fit(bits), BernoulliRBM(4).fit(bits)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(theirs, name, getattr(ours, name))
    np.testing.assert_allclose(ours.transform(bits), theirs.transform(bits), atol=1e-5)
    many = np.tile(bits, (100, 1))
    np.testing.assert_allclose(ours.score_samples(many).mean(), theirs.score_samples(many).mean(), rtol=0.1)
    assert set(np.unique(ours.gibbs(bits))) == {0, 1}


@checked_on("tensorflow")
@pytest.mark.slow
def test_grid_search_finds_that_one_unit_cannot_tell_four_patterns_apart():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 4
    x = (rng.random((4, 24)) < 0.5)[labels] ^ (rng.random((200, 24)) < 0.1)
    pipeline = make_pipeline(RBMTransformer(n_iter=20, random_state=0), LogisticRegression(C=100))
    search = GridSearchCV(pipeline, {"rbmtransformer__n_components": [1, 8]}, cv=2).fit(x, labels)
    one, eight = search.cv_results_["mean_test_score"]
    assert one + 0.1 < eight > 0.95
    assert search.best_estimator_[0].components_.shape == (8, 24)


def test_attributes_reproduce_transform_on_real_values():
    x = low_rank(np.random.default_rng(0), 100, 4, 2) * [1, 10, 100, 0.1] + 50
    model = RBMTransformer(3, random_state=0).fit(x)
    np.testing.assert_allclose(
        sigmoid(x @ model.components_.T + model.intercept_hidden_), model.transform(x), atol=1e-4
    )


@pytest.mark.slow
def test_partial_fit_that_starts_with_one_row_does_as_well():
    x = low_rank(np.random.default_rng(0), 1025, 6, 2) * 10 + 50
    errors = []
    for batches in ([x[:1], *np.split(x[1:], 32)], np.split(x[1:], 32)):
        model = RBMTransformer(8, random_state=0)
        for batch in batches * 3:
            model.partial_fit(batch)
        errors.append(((model.inverse_transform(model.transform(x)) - x) ** 2).mean())
    assert errors[0] < 1.2 * errors[1] < 0.5 * x.var(axis=0).mean()


@pytest.mark.slow
def test_partial_fit_chooses_again_when_real_values_arrive(bits):
    model = RBMTransformer(2, random_state=0).partial_fit(bits[:40]).partial_fit(bits[40:50] * 3.7 - 9)
    assert model.model_.input_units.bounds is None


@pytest.mark.slow
def test_held_out_rows_past_the_training_range_are_scored(bits):
    model = RBMTransformer(3, random_state=0).fit(bits)
    bits[5, 2] = 3.0
    assert model.score_samples(bits).argmin() == 5


@pytest.mark.slow
def test_autoencoder_round_trip(bits):
    model = AutoencoderTransformer(2, hidden_layer_sizes=[16], pretrain_epochs=3, epochs=40, random_state=0).fit(bits)
    error = ((model.inverse_transform(model.transform(bits)) - bits) ** 2).sum(axis=1).mean()
    assert -model.score(bits) == pytest.approx(error, rel=1e-6)
    assert error < 0.6 * bits.var(axis=0).sum()
