"""How strongly an RBM links pairs of columns."""

import numpy as np


def coupling_strengths(kernel: np.ndarray, variances: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """From the pairwise model that an RBM is to second order, J = kernel diag(variances) kernelᵀ (Tubiana et al. 2019).

    A pair's strength is the norm of its block of J. The average product correction (Dunn et al. 2008)
    then removes what comes of one column alone.

    Args:
        variances: Of each hidden unit, given the visible ones.
        owners: The column of each visible unit.
    """
    count, factors = owners.max() + 1, kernel * np.sqrt(variances)
    rows = (np.square(factors[owners == one] @ factors.T).sum(axis=0) for one in range(count))
    strengths = np.sqrt([np.bincount(owners, row) for row in rows]) * (1 - np.eye(count))
    if not strengths.any() or count < 3:
        return strengths
    means = strengths.sum(axis=0) / (count - 1)
    return (strengths - np.outer(means, means) / means.mean()) * (1 - np.eye(count))
