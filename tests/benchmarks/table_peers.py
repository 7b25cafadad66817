"""What a user would otherwise fill a table with, and how a filling is judged."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer


def numbers_of(frame):
    return list(frame.select_dtypes("number"))


def hidden_at_random(frame, seed, share=0.2):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


def hidden_by_others(frame, seed, share=0.2):
    """A third of the columns stay whole, and their values decide where the rest have gaps."""
    rng = np.random.default_rng(seed)
    whole = rng.permutation(frame.shape[1])[: frame.shape[1] // 3]
    z = pd.get_dummies(frame.iloc[:, whole]).astype(float)
    pull = (z - z.mean()).div(z.std()).fillna(0).to_numpy() @ rng.normal(size=(z.shape[1], frame.shape[1]))
    ranks = pd.DataFrame(pull).rank(pct=True).to_numpy()
    hide = rng.random(frame.shape) < 1.5 * share * 3 * ranks**2
    hide[:, whole] = False
    return frame.mask(hide)


def errors(truth, gappy, filled):
    """For each column with hidden cells: RMSE in column spreads for numbers, and otherwise the share that is wrong."""
    found = {}
    for name in truth:
        hidden = gappy[name].isna() & truth[name].notna()
        right, guess = truth[name][hidden], filled[name][hidden]
        if hidden.any() and name in numbers_of(truth):
            found[name] = np.sqrt(np.mean((right - guess) ** 2)) / truth[name].std()
        elif hidden.any():
            found[name] = np.mean(right != guess)
    return pd.Series(found)


def column_means(frame, seed=None):
    return frame.fillna(
        {name: frame[name].mean() if name in numbers_of(frame) else frame[name].mode()[0] for name in frame}
    )


def linear(frame, seed):
    return pd.DataFrame(IterativeImputer(random_state=seed).fit_transform(frame), frame.index, frame.columns)


def miss_forest(frame, seed, jobs=-1):
    """Stekhoven and Bühlmann 2012 with its defaults: 100 trees, and rounds until neither kind of change falls."""
    numbers, gaps = numbers_of(frame), frame.isna()
    words = [name for name in frame if name not in numbers]
    filled, last_change = column_means(frame), np.array([np.inf, np.inf])
    for _ in range(10):
        before = filled.copy()
        for name in gaps.sum().loc[lambda count: count > 0].sort_values().index:
            x, gap = pd.get_dummies(filled.drop(columns=name)).to_numpy("float32"), gaps[name].to_numpy()
            options = {"max_features": "sqrt", "n_jobs": jobs, "random_state": seed}
            forest = (RandomForestRegressor if name in numbers else RandomForestClassifier)(**options)
            filled.loc[gap, name] = forest.fit(x[~gap], filled[name][~gap].to_numpy()).predict(x[gap])
        moved = (((filled[numbers] - before[numbers]) / frame[numbers].std()) ** 2).to_numpy().sum()
        change = np.array([moved, (filled[words] != before[words]).to_numpy().sum()])
        if (change >= last_change).all():
            return before
        last_change = change
    return filled
