"""Patches of photographs, as Erhan et al. 2009 use."""

import numpy as np

from keras_dbn import settings


def whitened_patches(photos: list[np.ndarray], count: int, size: int = 12, seed: int = 0) -> np.ndarray:
    """Random square patches of grey photographs, whitened (ZCA) to unit variance, as (count, size, size)."""
    rng, each = np.random.default_rng(seed), -(-settings.check_count("count", count, 2) // len(photos))
    patches = []
    for photo in photos:
        windows = np.lib.stride_tricks.sliding_window_view(photo / np.std(photo), (size, size))
        patches.append(windows[rng.integers(windows.shape[0], size=each), rng.integers(windows.shape[1], size=each)])
    x = rng.permutation(np.concatenate(patches))[:count].reshape(count, -1)
    x -= x.mean(axis=1, keepdims=True)
    x -= x.mean(axis=0)
    variances, directions = np.linalg.eigh(x.T @ x / count)
    # The floor keeps the finest detail, which is mostly sensor noise, from being amplified.
    x = x @ (directions / np.sqrt(variances + 0.1 * variances.mean())) @ directions.T
    return (x / x.std()).astype("float32").reshape(count, size, size)
