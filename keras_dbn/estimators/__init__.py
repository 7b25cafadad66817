"""scikit-learn estimators, for a `Pipeline` or `GridSearchCV`. Import them from `keras_dbn.estimators`."""

from keras_dbn.estimators.supervised import DBNClassifier, DBNRegressor
from keras_dbn.estimators.transformers import AutoencoderTransformer, RBMTransformer
from keras_dbn.estimators.unsupervised import RBMImputer, RBMOutlierDetector

__all__ = ["AutoencoderTransformer", "RBMTransformer"]
__all__ += ["DBNClassifier", "DBNRegressor", "RBMImputer", "RBMOutlierDetector"]
