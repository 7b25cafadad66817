import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import gpu_audit
import keras
import numpy as np
import pytest
from sklearn.datasets import load_digits

from keras_dbn.backend import backend
from keras_dbn.backend import programs as program_cache
from keras_dbn.planning import training

# Tracing makes many short-lived objects, and each collection would walk through all of the backend's.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--ci", action="store_true", help="run each test only on the backends that its marks name")


def pytest_collection_modifyitems(config, items):
    here = keras.backend.backend()

    def is_due(item):
        named = item.get_closest_marker("checked_on") or item.get_closest_marker("only_on")
        usual = ("torch",) if item.get_closest_marker("slow") else ("tensorflow", "torch")
        return here in (named.args if named else usual)

    for item in items:
        for mark in item.iter_markers("only_on"):
            item.add_marker(pytest.mark.skipif(here not in mark.args, reason=f"runs on {' and '.join(mark.args)}"))
    if config.getoption("--ci"):
        items[:] = filter(is_due, items)


@pytest.fixture(autouse=True)
def _fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True)
def programs():
    """The faults that a GPU would find in each program that a test traces. There must be none."""
    with gpu_audit.audited(keras.backend.backend(), pytest.MonkeyPatch()) as found:
        yield found
    assert not any(found), set().union(*found)


@pytest.fixture
def accelerator(monkeypatch):
    """Makes the package act as on a GPU. Its programs then differ, so they get a cache of their own."""
    monkeypatch.setattr(backend, "on_accelerator", lambda: True)
    monkeypatch.setattr(program_cache, "shared_programs", program_cache.ProgramCache())


@pytest.fixture
def use_up_mappings(monkeypatch):
    """A function after which the process counts as being at its limit of memory mappings."""

    def use_up():
        monkeypatch.setattr(program_cache, "_USABLE_FRACTION", 0)
        monkeypatch.setattr(program_cache, "_has_free_mappings", program_cache._has_free_mappings.__wrapped__)

    return use_up


@pytest.fixture
def briefly(monkeypatch):
    """Cuts the budget of `epochs="auto"`."""
    monkeypatch.setattr(training, "_SECONDS", 0.3)


@pytest.fixture(scope="session")
def digits():
    return (load_digits().images / 16).astype("float32")


@pytest.fixture
def bits():
    """60 noisy copies of three patterns, 12 features wide."""
    rng = np.random.default_rng(0)
    patterns = rng.random((3, 12)) < 0.5
    return (patterns[rng.integers(3, size=60)] ^ (rng.random((60, 12)) < 0.05)).astype("float32")
