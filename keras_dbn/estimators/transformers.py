"""Stand-ins for `BernoulliRBM` and `PCA`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_dbn import likelihood, samplers, settings
from keras_dbn.backend import backend
from keras_dbn.data import checks, is_frame
from keras_dbn.estimators.base import Estimator
from keras_dbn.models import RBMLayer
from keras_dbn.pretraining import greedy_pretrain

_EARLY_VALUES, _EARLY_BATCHES = 2**22, 2048
_SCORING_STEPS = 3000


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    _early: list[np.ndarray] | None

    def _validated(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self)
        if is_frame(X) and not settings.passes(checks.as_array, X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=["float32", "float64", "int64"])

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


@dataclasses.dataclass(repr=False, eq=False)
class RBMTransformer(_Transformer):
    """Stands in for `sklearn.neural_network.BernoulliRBM`. The fitted `RBMLayer` is `model_`.

    Args:
        n_components: Hidden units.
        learning_rate: If given, plain SGD at this rate, as in scikit-learn; otherwise the layer's default.
        batch_size: By default, one that suits the number of rows.
        n_iter: Epochs, or "auto".
        visible: A unit type. "auto" is as in `RBMLayer`.
        sampler: As in `RBMLayer`. "cd" gives better features; "pcd", scikit-learn's, gives better samples.
    """

    n_components: int = 256
    _: dataclasses.KW_ONLY
    learning_rate: float | None = None
    batch_size: int | None = None
    n_iter: int | str = 10
    visible: Any = "auto"
    sampler: Any = "cd"
    verbose: int = 0
    random_state: Any = None

    def _new_model(self, seed: int) -> RBMLayer:
        model = RBMLayer(self.n_components, self.visible, sampler=self.sampler, seed=seed)
        model.compile("auto" if self.learning_rate is None else keras.optimizers.SGD(float(self.learning_rate)))
        return model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains a new model."""
        X = self._validated(X, reset=True)
        model = self._new_model(self._seed())
        model.fit(X, batch_size=self.batch_size, epochs=self.n_iter, verbose=self._verbosity)
        self.model_, self.n_iter_, self._early = model, len(model.history.epoch), None
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One update on the rows `X`.

        The first rows say little about the units and scales that the data needs. So early batches are kept, and
        whenever their rows have doubled or left the units' range, a new model starts from all of them and takes
        their updates again.
        """
        is_new = not hasattr(self, "model_")
        X = self._validated(X, reset=is_new)
        early = [] if is_new else self._early
        if early is not None:
            before, early = sum(len(batch) for batch in early), [*early, X.toarray() if issparse(X) else X.copy()]
            rows = before + X.shape[0]
            self._early = early if rows * X.shape[1] < _EARLY_VALUES and len(early) < _EARLY_BATCHES else None
            has_doubled, ends = rows.bit_length() > before.bit_length(), (early[-1].min(), early[-1].max())
            if has_doubled or not settings.passes(self.model_.input_units.check_range, *ends):
                model = self._new_model(self._seed() if is_new else self.model_.seed)
                model.fit(np.concatenate(early), epochs=0, verbose=0)
                for batch in early[:-1]:
                    model.train_on_batch(batch)
                self.model_ = model
        self.model_.train_on_batch(X)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's pseudo-likelihood, from one random feature; with other units than bits, minus its free energy."""
        X = self._validated(X)
        if self.model_.visible.group_states() is None:
            return -self.model_.free_energy(X)
        return likelihood.pseudo_likelihood(self.model_, X, exact=False, seed=self._seed())

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood, in nats, so that a search can compare models."""
        X = self._validated(X)
        valid = self.model_.visible.data_bounds()
        X = np.clip(X.toarray() if issparse(X) else X, *valid) if valid else X  # held-out rows may overshoot a scaler
        return likelihood.log_likelihood(self.model_, X, steps=_SCORING_STEPS, num_chains=32, verbose=0).value

    def gibbs(self, v: Any) -> np.ndarray:
        """One Gibbs step from each row."""
        v = self._validated(v)
        return self.model_.sample(v.shape[0], 1, start=v, sampler=samplers.CD())

    def _fields(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and hidden bias for input in its own units."""
        machine, origin = self.model_.level_weights().machine(), self.model_.network.adapter.origin
        kernel, bias = (backend.to_numpy(weight).astype("float64") for weight in (machine.kernel, machine.hidden_bias))
        if (scale := machine.visible.scale()) is None:
            return kernel, bias
        kernel /= backend.to_numpy(scale)[:, None]
        offset = backend.to_numpy(machine.visible.values["offset"]).astype("float64")
        return kernel, bias - (offset if origin is None else offset + origin) @ kernel

    @property
    def components_(self) -> np.ndarray:
        """As (n_components, n_features). `transform(X)` is the sigmoid of `X @ components_.T + intercept_hidden_`."""
        return self._fields()[0].T

    @property
    def intercept_hidden_(self) -> np.ndarray:
        """The hidden bias."""
        return self._fields()[1]

    @property
    def intercept_visible_(self) -> np.ndarray:
        """The visible bias; for real values, in standardised units."""
        return backend.to_numpy(self.model_.visible_bias)


@dataclasses.dataclass(repr=False, eq=False)
class AutoencoderTransformer(_Transformer):
    """Stands in for `sklearn.decomposition.PCA`. The fitted `UnrolledAutoencoder` is `model_`.

    Args:
        n_components: The length of the code.
        hidden_layer_sizes: Widths between the input and the code.
        pretrain_epochs: For each layer.
        epochs: Of fine-tuning. Both may be "auto".
        visible: A unit type. "auto" is as in `RBMLayer`.
    """

    n_components: int = 2
    _: dataclasses.KW_ONLY
    hidden_layer_sizes: Sequence[int] = (256, 64)
    pretrain_epochs: int | str = 10
    epochs: int | str = 50
    batch_size: int | None = None
    tied: bool = True
    visible: Any = "auto"
    verbose: int = 0
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pretrains and fine-tunes a new model."""
        X = self._validated(X, reset=True)
        shared: dict[str, Any] = {"batch_size": self.batch_size, "verbose": self._verbosity}
        widths, options = [*self.hidden_layer_sizes, self.n_components], {"tied": self.tied, "visible": self.visible}
        model = greedy_pretrain(widths, X, self.pretrain_epochs, seed=self._seed(), **options | shared)
        model.fit(X, epochs=self.epochs, **shared)
        self.model_ = model
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean reconstruction error, so that higher is better."""
        X = self._validated(X)
        return -float(self.model_.reconstruction_error(X).mean())
