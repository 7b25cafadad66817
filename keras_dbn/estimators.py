"""scikit-learn transformers, for a `Pipeline` or `GridSearchCV`. Import them from `keras_dbn.estimators`."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_dbn import likelihood, samplers
from keras_dbn.backend import backend
from keras_dbn.data.sources import Reader
from keras_dbn.data.survey import survey_of
from keras_dbn.layers.rbm import RBMLayer
from keras_dbn.pretraining import greedy_pretrain
from keras_dbn.units import auto

__all__ = ["AutoencoderTransformer", "RBMTransformer"]


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    model_: Any
    random_state: Any

    def _validated(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self)
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype="float32")

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**20))

    @property
    def _n_features_out(self) -> int:
        return self.model_.code_width

    def transform(self, X: Any) -> np.ndarray:
        """The codes of `X`."""
        X = self._validated(X)
        return self.model_.encode(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The inputs that the codes `X` stand for."""
        check_is_fitted(self)
        return self.model_.decode(check_array(X, dtype="float32"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class RBMTransformer(_Transformer):
    """Stands in for `sklearn.neural_network.BernoulliRBM`. The fitted `RBMLayer` is `model_`.

    Args:
        n_components: Hidden units.
        learning_rate: If given, plain SGD at this rate, as in scikit-learn; otherwise the layer's default.
        batch_size: By default, one that suits the number of rows.
        n_iter: Epochs.
        visible: A unit type. "auto" is Bernoulli for data in [0, 1] and Gaussian otherwise.
        sampler: As in `RBMLayer`. "cd" gives better features; "pcd", scikit-learn's, gives better samples.
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        n_iter: int = 10,
        visible: Any = "auto",
        sampler: Any = "cd",
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.learning_rate, self.batch_size = n_components, learning_rate, batch_size
        self.n_iter, self.visible, self.sampler = n_iter, visible, sampler
        self.verbose, self.random_state = verbose, random_state

    def _new_model(self, X: Any) -> RBMLayer:
        visible = auto.choose(survey_of(Reader("float32").read(X))) if self.visible == "auto" else self.visible
        model = RBMLayer(self.n_components, visible, sampler=self.sampler, seed=self._seed())
        model.compile("auto" if self.learning_rate is None else keras.optimizers.SGD(float(self.learning_rate)))
        return model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains a new model."""
        X = self._validated(X, reset=True)
        model = self._new_model(X)
        model.fit(X, batch_size=self.batch_size, epochs=self.n_iter, verbose=2 if self.verbose else 0)
        self.model_, self.n_iter_ = model, self.n_iter
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One update on the rows `X`."""
        is_new = not hasattr(self, "model_")
        X = self._validated(X, reset=is_new)
        model = self._new_model(X) if is_new else self.model_
        model.train_on_batch(X)
        self.model_ = model
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's pseudo-likelihood, from one random feature; with Gaussian units, minus its free energy."""
        X = self._validated(X)
        if self.model_.visible.bounds is None:
            return -self.model_.free_energy(X)
        return likelihood.pseudo_likelihood(self.model_, X, exact=False, seed=self._seed())

    def gibbs(self, v: Any) -> np.ndarray:
        """One Gibbs step from each row."""
        v = self._validated(v)
        return self.model_.sample(v.shape[0], 1, start=v, sampler=samplers.CD())

    @property
    def components_(self) -> np.ndarray:
        """The kernel, as (n_components, n_features)."""
        return backend.to_numpy(self.model_.kernel).T

    @property
    def intercept_hidden_(self) -> np.ndarray:
        """The hidden bias."""
        return backend.to_numpy(self.model_.hidden_bias)

    @property
    def intercept_visible_(self) -> np.ndarray:
        """The visible bias."""
        return backend.to_numpy(self.model_.visible_bias)


class AutoencoderTransformer(_Transformer):
    """Stands in for `sklearn.decomposition.PCA`. The fitted `UnrolledAutoencoder` is `model_`.

    Args:
        n_components: The length of the code.
        hidden_layer_sizes: Widths between the input and the code.
        pretrain_epochs: For each layer.
        epochs: Of fine-tuning.
        visible: A unit type. "auto" is Bernoulli for data in [0, 1] and Gaussian otherwise.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_layer_sizes: Sequence[int] = (256, 64),
        pretrain_epochs: int = 10,
        epochs: int = 50,
        batch_size: int | None = None,
        tied: bool = True,
        visible: Any = "auto",
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.hidden_layer_sizes = n_components, hidden_layer_sizes
        self.pretrain_epochs, self.epochs, self.batch_size = pretrain_epochs, epochs, batch_size
        self.tied, self.visible, self.verbose, self.random_state = tied, visible, verbose, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrains and fine-tunes a new model."""
        X = self._validated(X, reset=True)
        shared: dict[str, Any] = {"batch_size": self.batch_size, "verbose": 2 if self.verbose else 0}
        widths = [*self.hidden_layer_sizes, self.n_components]
        model = greedy_pretrain(
            widths, X, self.pretrain_epochs, tied=self.tied, visible=self.visible, seed=self._seed(), **shared
        )
        model.fit(X, epochs=self.epochs, **shared)
        self.model_ = model
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean reconstruction error, so that higher is better."""
        X = self._validated(X)
        return -float(self.model_.reconstruction_error(X).mean())
