"""How the command judges a model of a table. Rows are flat, as a schema encodes them."""

import numpy as np

from keras_dbn.data import Schema


def _classes(schema: Schema) -> np.ndarray:
    return np.array([len(column.classes) for column in schema.used])


def _stds(x: np.ndarray) -> np.ndarray:
    stds = np.ma.masked_invalid(x).std(axis=0).filled(0)
    return np.where(stds > 0, stds, 1)


def cell_errors(schema: Schema, truth: np.ndarray, guess: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """For a number, the squared error over the variance in `typical`; 1 for a wrong class; NaN in a gap."""
    difference = np.abs(truth - guess)
    return np.where(_classes(schema), np.minimum(difference, 1), np.square(difference / _stds(typical)))


def usual_row(schema: Schema, x: np.ndarray) -> np.ndarray:
    """Each column's mean or commonest class."""
    row = np.ma.masked_invalid(x).mean(axis=0).filled(0)
    for feature in np.flatnonzero(_classes(schema)):
        row[feature] = np.bincount(x[~np.isnan(x[:, feature]), feature].astype(int), minlength=1).argmax()
    return row


def by_pca(train: np.ndarray, test: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The codes and the reconstructions of `test`, by PCA of `train`."""
    from sklearn.decomposition import PCA

    pca = PCA(min(width, *train.shape), random_state=0).fit(train)
    return (codes := pca.transform(test)), pca.inverse_transform(codes)


def table_by_pca(schema: Schema, train: np.ndarray, test: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`by_pca` of standardised numbers and one-hot classes, with means in the gaps."""
    counts, stds = _classes(schema), _stds(train)

    def expanded(x: np.ndarray) -> np.ndarray:
        columns = zip(x.T[..., None], counts, stds, strict=True)
        return np.hstack([(one == np.arange(count)) + 0 * one if count else one / std for one, count, std in columns])

    means = np.ma.masked_invalid(expanded(train)).mean(axis=0).filled(0)
    train, test = (np.where(np.isnan(z), means, z) for z in map(expanded, (train, test)))
    codes, rebuilt = by_pca(train, test, width)
    parts = zip(np.split(rebuilt, np.maximum(counts, 1).cumsum()[:-1], axis=1), counts, stds, strict=True)
    return codes, np.column_stack([z.argmax(axis=1) if count else z[:, 0] * std for z, count, std in parts])
