"""Ratings with default settings, beside biased matrix factorisation. Takes MovieLens's ratings.csv."""

import argparse
import itertools
import time

import numpy as np
import pandas as pd
import scipy.sparse

import keras_dbn as kd


def factorised(ratings, rank, penalty, bias_penalty):
    """Every prediction of user bias + item bias + a product of factors, by alternating least squares."""
    mean, known = ratings.data.mean(), (ratings > 0).astype(float)
    ridge = np.diag([bias_penalty, *[penalty] * rank])

    def solve(values, known, other):
        design = np.column_stack([np.ones(len(other)), other[:, 1:]])
        grams = (known @ (design[:, :, None] * design[:, None]).reshape(len(design), -1)).reshape(-1, *ridge.shape)
        sums = values @ design - known @ (design * (mean + other[:, :1]))
        return np.linalg.solve(grams + ridge, sums[..., None])[..., 0]

    items = np.random.default_rng(0).normal(0, 0.1, (ratings.shape[1], rank + 1))
    for _ in range(10):
        users = solve(ratings, known, items)
        items = solve(ratings.T, known.T, users)
    predictions = mean + users[:, :1] + items[:, 0] + users[:, 1:] @ items[:, 1:].T
    return predictions.clip(ratings.data.min(), ratings.data.max())


def splits(path, seed):
    """Training, validation and test ratings: 80%, 10% and 10%."""
    table = pd.read_csv(path)
    places = np.stack([pd.factorize(table[name])[0] for name in ("userId", "movieId")])
    tenth = np.random.default_rng(seed).permutation(len(table)) % 10
    return [
        scipy.sparse.csr_array((table["rating"][own], tuple(places[:, own])), tuple(places.max(axis=1) + 1))
        for own in (tenth > 1, tenth == 1, tenth == 0)
    ]


def rmse(predictions, truth):
    truth = truth.tocoo()
    return float(np.sqrt(np.mean((predictions[truth.row, truth.col] - truth.data) ** 2)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    train, validation, _ = splits(options.data, options.seeds[0])
    grid = itertools.product((10, 40), (10, 13, 16, 20), (2, 4, 8))
    best = min(grid, key=lambda settings: rmse(factorised(train, *settings), validation))
    print("Rank and penalties, chosen on validation ratings:", best)
    for seed in options.seeds:
        train, validation, test = splits(options.data, seed)
        train, rbm, start = train + validation, kd.RBMLayer(32, seed=seed), time.perf_counter()
        rbm.fit(train, observed="stored", epochs="auto", verbose=0)
        ours, seconds = rmse(rbm.impute(train), test), time.perf_counter() - start
        plain = rmse(np.full(train.shape, train.data.mean()), test)
        peer = rmse(factorised(train, *best), test)
        print(f"RBM {ours:.4f} in {seconds:.0f} s; factorisation {peer:.4f}; mean {plain:.4f}", flush=True)
