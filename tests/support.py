"""Helpers, and a NumPy reference that knows only the energy function."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.decomposition import PCA

import keras_dbn as kd
from keras_dbn.backend import to_numpy

TESTS = Path(__file__).parent
BACKEND = keras.backend.backend()


# Marks, which `conftest.py` acts on and docs/contributing.md explains.
only_on, checked_on = pytest.mark.only_on, pytest.mark.checked_on
everywhere = checked_on("tensorflow", "jax", "torch")


def assert_same_weights(a, b, atol=0.0):
    a, b = (model if isinstance(model, list) else model.get_weights() for model in (a, b))
    for first, second in zip(a, b, strict=True):
        np.testing.assert_allclose(first, second, atol=atol, rtol=0)


def run_python(*arguments, check=True, **environment):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stderr[-3000:]
    return result


def make_rbm(visible_width, hidden_width, scale=1.0, seed=0, **options):
    """An RBM with random parameters, which `fit` will start from."""
    rbm = kd.RBMLayer(hidden_width, seed=seed, **options)
    rbm.build((None, visible_width))
    rng = np.random.default_rng(seed)
    for weight in (rbm.kernel, rbm.visible_bias, rbm.hidden_bias):
        weight.assign(rng.normal(0, scale, tuple(weight.shape)))
    return rbm


def parameters(rbm):
    return [to_numpy(w).astype("float64") for w in (rbm.kernel, rbm.visible_bias, rbm.hidden_bias)]


def low_rank(rng, rows, width, rank, noise=0.1):
    return rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, width)) + noise * rng.normal(size=(rows, width))


def pca_error(train, test, width):
    train, test = (np.reshape(x, (len(x), -1)).astype("float64") for x in (train, test))
    pca = PCA(width, svd_solver="full").fit(train)
    return ((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(axis=1).mean()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def states(units, width):
    """Every state of a side and its log-measure. Gaussian units are integrated on a grid."""
    if isinstance(units, kd.units.Gaussian):
        grid = np.arange(-11, 11.01, 0.5)
        points = np.array(list(itertools.product(grid, repeat=width)))
        return points, width * np.log(0.5) - (points**2).sum(axis=1) / 2
    if isinstance(units, kd.units.Categorical):
        groups = itertools.product(np.eye(units.num_classes), repeat=width // units.num_classes)
        points = np.array([np.concatenate(group) for group in groups])
    else:
        values = (-1.0, 1.0) if isinstance(units, kd.units.Spin) else (0.0, 1.0)
        points = np.array(list(itertools.product(values, repeat=width)))
    return points, np.zeros(len(points))


class Enumerated:
    """The joint distribution of a tiny RBM, by brute force."""

    def __init__(self, rbm):
        self.kernel, self.b, self.c = parameters(rbm)
        self.v, v_measure = states(rbm.visible, len(self.b))
        self.h, self.h_measure = states(rbm.hidden, len(self.c))
        self.is_gaussian = isinstance(rbm.visible, kd.units.Gaussian)
        log_joint = self._scores(self.v) + v_measure[:, None]
        self.log_z = logsumexp(log_joint)
        self.joint = np.exp(log_joint - self.log_z)
        self.p_v, self.p_h = self.joint.sum(axis=1), self.joint.sum(axis=0)

    def _scores(self, v):
        return v @ self.kernel @ self.h.T + (v @ self.b)[:, None] + self.h @ self.c + self.h_measure

    def free_energy(self, v):
        return (v**2).sum(axis=1) / 2 * self.is_gaussian - logsumexp(self._scores(v), axis=1)

    def log_p(self, v):
        return -self.free_energy(v) - self.log_z

    def draw(self, count, seed=0):
        return self.v[np.random.default_rng(seed).choice(len(self.v), count, p=self.p_v)].astype("float32")


def finite_differences(function, arrays, step=1e-5):
    """The gradient of `function()` for each of `arrays`, which it reads."""
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += step
            above = function()
            array[index] -= 2 * step
            gradient[index] = (above - function()) / (2 * step)
            array[index] += step
    return gradients


def gradient_of_one_step(model, x, **options):
    """What the model hands its optimizer, read from a plain SGD step of rate 1."""
    before = [to_numpy(weight) for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(1.0))
    model.fit(x, batch_size=len(x), shuffle=False, verbose=0, **options)
    return [old - to_numpy(weight) for old, weight in zip(before, model.trainable_weights, strict=True)]


def people(count):
    """A table of every kind of column, most of which follow the city."""
    rng = np.random.default_rng(0)
    city = rng.choice(3, count, p=[0.5, 0.3, 0.2])
    age = (25 + 15 * city + rng.normal(0, 3, count)).round().astype(int)
    columns = {
        "id": np.arange(count) + 1000,
        "city": np.array(["Lima", "Oslo", "Pune"])[city],
        "age": age,
        "income": (100 * np.exp(age / 20 + rng.normal(0, 0.1, count))).round(2),
        "bonus": rng.integers(100, 900, count) * (rng.random(count) < 0.3),
        "member": rng.random(count) < 0.1 + 0.4 * city,
        "size": pd.Categorical.from_codes(np.where(rng.random(count) < 0.9, city, 1), ["S", "M", "L"], ordered=True),
        "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(400 * city + rng.integers(300, size=count), "D"),
        "note": [f"remark number {number}" for number in range(count)],
    }
    return pd.DataFrame(columns, np.arange(count) * 2 + 5)
