"""How good the defaults are on real data, beside what a user would otherwise pick. Prints tables."""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import keras_dbn as kd


def cells(values, digits=2):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def densities(options):
    """Each file holds `train`, `valid` and `test` bits. The first seed chooses the width on `valid`."""

    def fitted(data, width, seed):
        rbm, start = kd.RBMLayer(width, seed=seed), time.perf_counter()
        rbm.fit(data["train"], epochs="auto", verbose=0)
        return rbm, time.perf_counter() - start

    def cautious(rbm):
        estimate = kd.likelihood.log_likelihood(rbm, data["valid"], steps=10_000, num_chains=50, verbose=0)
        return min(estimate.value, estimate.reverse or 0)

    print("| Set | Width | Forward | Reverse | Longest fit, seconds |")
    for path in options.data:
        data = dict(np.load(path))
        first = {width: fitted(data, width, options.seeds[0]) for width in options.widths}
        width = max(first, key=lambda width: cautious(first[width][0]))
        runs = [first[width], *(fitted(data, width, seed) for seed in options.seeds[1:])]
        found = [kd.likelihood.log_likelihood(rbm, data["test"], verbose=0) for rbm, _ in runs]
        both = cells(one.value for one in found), cells(one.reverse or one.value for one in found)
        print(f"| {path.stem} | {width} | {' | '.join(both)} | {max(run[1] for run in runs):.0f} |", flush=True)


def anomalies(options):
    """Each file holds `X` and `y`, which is 1 for an outlier. Every method sees all of `X`, and none sees `y`."""
    print("| Set | RBM | Isolation forest | Distance to the 5th neighbour |")
    means = []
    for path in options.data:
        x, y = (np.load(path)[key] for key in ("X", "y"))
        z, areas = StandardScaler().fit_transform(x), []
        for seed in options.seeds:
            rbm = kd.RBMLayer(options.widths[0], seed=seed)
            rbm.fit(x, epochs="auto", verbose=0)
            forest = IsolationForest(random_state=seed).fit(x)
            scores = rbm.anomaly_score(x), -forest.score_samples(x), NearestNeighbors().fit(z).kneighbors()[0][:, -1]
            areas.append([roc_auc_score(y, score) for score in scores])
        means.append(np.mean(areas, axis=0))
        print(f"| {path.stem} | {cells(means[-1], 3).replace(',', ' |')} |", flush=True)
    print(f"| Mean | {cells(np.mean(means, axis=0), 3).replace(',', ' |')} |")


def digit_shares(options):
    """The share of each digit among 1000 samples, by a classifier's labels."""
    data = kd.datasets.load(options.data[0])
    x = data.x_train.reshape(len(data.x_train), -1).round()
    judge = MLPClassifier([200], max_iter=30, early_stopping=True, n_iter_no_change=2, random_state=0)
    judge.fit(x, data.y_train)
    for seed in options.seeds:
        rbms = [kd.RBMLayer(500), kd.RBMLayer(500)]
        kd.greedy_pretrain(rbms, x, options.epochs, seed=seed, verbose=0)
        for name, model in [("RBM", rbms[0]), ("Belief network", kd.DeepBeliefNetwork(rbms))]:
            print(f"| {name} | {cells(np.bincount(judge.predict(model.sample(1000)), minlength=10) / 1000)} |")


SUITES = {suite.__name__: suite for suite in (densities, anomalies, digit_shares)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--widths", nargs="+", type=int, default=[100])
    parser.add_argument("--epochs", type=lambda text: text if text == "auto" else int(text), default=10)
    options = parser.parse_args()
    SUITES[options.suite](options)
