"""Principal axes, from scikit-learn."""

import numpy as np

_MOST_EXACT_SIDE = 2000


def principal_axes(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions of flat rows, as (features, count), and the standard deviation along each.

    Where the data has fewer than `count`, the rest are zero.
    """
    from sklearn.decomposition import PCA

    x, found = x - x.mean(axis=0), min(count, *x.shape)
    solver = (
        "randomized" if min(x.shape) > _MOST_EXACT_SIDE else "full" if len(x) <= x.shape[1] + 1 else "covariance_eigh"
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # constant data has no shares of variance
        axes = np.pad(PCA(found, svd_solver=solver, random_state=0).fit(x).components_.T, [(0, 0), (0, count - found)])
    return axes, (x @ axes).std(axis=0)
