"""Tables with default settings, beside what a user would otherwise pick. Prints tables.

The folder holds the UCI files adult.csv.gz, german.csv and winequality-white.csv, and Palmer's penguins.csv.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
import table_peers as peers
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

import keras_dbn as kd
from keras_dbn.estimators import DBNClassifier, DBNRegressor, RBMImputer
from keras_dbn.planning.columns import find_schema

FILES = {"penguins": "penguins.csv", "german": "german.csv", "wine": "winequality-white.csv", "adult": "adult.csv.gz"}
ADULT = """age workclass fnlwgt education education-num marital-status occupation relationship race sex capital-gain
capital-loss hours-per-week native-country income""".split()  # noqa: SIM905


def table(name, options):
    return (
        load_breast_cancer(as_frame=True).data
        if name == "cancer"
        else kd.datasets.read_table(options.folder / FILES[name])
    )


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def report(label, rows):
    means = pd.DataFrame(rows).mean()
    print(f"| {label} | " + " | ".join(f"{name} {value:.4g}" for name, value in means.items()) + " |", flush=True)


def rbm(frame, seed):
    return RBMImputer(random_state=seed).fit_transform(frame)


def _fill(options, names, hide, methods):
    for name in names:
        whole, rows = table(name, options), []
        for seed in options.seeds:
            gappy, row = hide(whole, seed), {}
            schema = find_schema(gappy)
            for method in methods:
                filled, row[f"{method.__name__} seconds"] = timed(method, gappy, seed)
                valid = schema.decode(schema.encode(filled))  # rounded to each column's grid, as ours are
                row[method.__name__] = peers.errors(whole, gappy, valid).mean()
                row[f"{method.__name__} unrounded"] = peers.errors(whole, gappy, filled).mean()
            rows.append(row)
        report(name, rows)


def filling(options):
    _fill(options, options.tables, peers.hidden_at_random, [rbm, peers.miss_forest, peers.column_means])


def dependent_gaps(options):
    _fill(options, ["german"], peers.hidden_by_others, [rbm, peers.miss_forest, peers.column_means])


def correlated(options):
    _fill(options, ["cancer"], peers.hidden_at_random, [rbm, peers.linear, peers.miss_forest, peers.column_means])


def _as_categories(frame, like):
    return frame.astype(
        {name: pd.CategoricalDtype(like[name].dropna().unique()) for name in like.select_dtypes(exclude="number")}
    )


def synthetic(options):
    whole, rows = table("adult", options).dropna(), []
    label = whole.columns[-1]
    for seed in options.seeds:
        train, test = train_test_split(whole, test_size=1 / 3, random_state=seed)
        model = kd.RBMLayer(128, seed=seed)
        model.fit(train, epochs="auto", verbose=0)
        drawn, seconds = timed(model.sample, len(train))
        kd.plots.columns(*(one.set_axis(ADULT, axis=1) for one in (train, drawn))).savefig("adult_columns.png", dpi=80)
        valid = [
            drawn[name].between(train[name].min(), train[name].max()) & (drawn[name] % 1 == 0)
            if name in peers.numbers_of(train)
            else drawn[name].isin(train[name])
            for name in train
        ]
        train, test, drawn = (_as_categories(frame, whole) for frame in (train, test, drawn))
        both, is_real = pd.concat([test, drawn[: len(test)]]), np.arange(2 * len(test)) < len(test)
        x, held, y, truth = train_test_split(both, is_real, test_size=0.3, random_state=seed)
        judge = HistGradientBoostingClassifier(random_state=seed).fit(x, y)
        row = {"valid": np.all(valid, axis=0).mean(), "AUC": roc_auc_score(truth, judge.predict_proba(held)[:, 1])}
        for name, frame in {"real": train, "synthetic": drawn}.items():
            learner = HistGradientBoostingClassifier(random_state=seed).fit(frame.drop(columns=label), frame[label])
            row[f"accuracy from {name}"] = learner.score(test.drop(columns=label), test[label])
        numbers = peers.numbers_of(train)
        points = [pd.get_dummies(one.assign(**one[numbers] / train[numbers].std())) for one in (train, test, drawn)]
        search = NearestNeighbors(n_neighbors=1).fit(points[0])
        for name, found in {"held-out": points[1], "synthetic": points[2][: len(test)]}.items():
            distances = search.kneighbors(found)[0]
            row |= {f"{name} median distance": np.median(distances), f"{name} 5%": np.quantile(distances, 0.05)}
        rows.append(row | {"seconds to draw": seconds})
    report("adult", rows)


def prediction(options):
    tasks = [
        ("adult", DBNClassifier, HistGradientBoostingClassifier),
        ("wine", DBNRegressor, HistGradientBoostingRegressor),
    ]
    for name, ours, theirs in tasks:
        whole = table(name, options)
        x, y = _as_categories(whole, whole).iloc[:, :-1], whole.iloc[:, -1]
        for labels in (None, 200):
            rows = []
            for seed in options.seeds:
                train, test, known, truth = train_test_split(x, y, test_size=0.25, random_state=seed)
                given, rest = (train[:labels], known[:labels]), train[labels:] if labels else None
                model, seconds = timed(ours(random_state=seed).fit, *given, rest)
                peer, peer_seconds = timed(theirs(random_state=seed).fit, *given)
                scores = {"ours": model.score(test, truth), "boosting": peer.score(test, truth)}
                rows.append(scores | {"our seconds": seconds, "its seconds": peer_seconds})
            report(f"{name}, {labels or 'all'} labels", rows)


def scaling(options):
    """Run it alone, since the peak is the process's."""
    for copies in (1, 10):
        gappy = peers.hidden_at_random(pd.concat([table("adult", options)] * copies, ignore_index=True), 0)
        seconds = timed(rbm, gappy, 0)[1]
        report(
            f"{len(gappy):,} rows",
            [{"seconds": seconds, "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}],
        )


SUITES = {suite.__name__: suite for suite in (filling, dependent_gaps, correlated, synthetic, prediction, scaling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--tables", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for suite in options.suites:
        print(suite, flush=True)
        SUITES[suite](options)
