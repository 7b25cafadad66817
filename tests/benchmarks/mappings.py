"""How a long-lived process's memory mappings grow, on Linux. At `vm.max_map_count` the process would crash."""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import keras_dbn as kd

sys.path.insert(0, str(Path(__file__).parent.parent))
from support import people

RNG = np.random.default_rng(0)
WARM_UP, CALLS = 100, 100


def usage():
    """Mappings, and resident megabytes."""
    resident = int(Path("/proc/self/statm").read_text().split()[1]) / 256
    return np.array([Path("/proc/self/maps").read_bytes().count(b"\n"), resident])


def bits(rows, width=20):
    return (RNG.random((rows, width)) < 0.3).astype("float32")


def jobs(folder):
    """Each takes a size between 50 and 1000, drawn anew for every call."""
    table, rbm = people(20_000).drop(columns=["id", "note"]), kd.RBMLayer(8, seed=0)
    rbm.fit(bits(100), verbose=0)
    rbm.save(folder / "rbm.keras")

    def new_table(size):
        frame, model = table.sample(size + 200, random_state=size), kd.RBMLayer(8)
        model.fit(frame, verbose=0)
        model.impute(frame.mask(RNG.random(frame.shape) < 0.1))
        model.sample(size)
        model.anomaly_score(frame)

    def reload(size):
        loaded = keras.saving.load_model(folder / "rbm.keras")
        loaded.fit(bits(size), verbose=0)
        loaded.predict(bits(size))
        loaded.sample(size, 10)

    return {
        "A new table: `fit`, `impute`, `sample`, `anomaly_score`": new_table,
        "A new row count in `fit`": lambda size: rbm.fit(bits(size), validation_split=0.1, verbose=0),
        "A new row count in `train_on_batch`": lambda size: rbm.train_on_batch(bits(size)),
        "A new size in `sample`": lambda size: rbm.sample(size, 10),
        "`load_model`, then `fit`, `predict`, `sample`": reload,
    }


def growth():
    print("| Each call | Mappings | MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(Path(folder)).items():
            for size in np.geomspace(50, 1000, WARM_UP).astype(int):
                job(int(size))
            before = usage()
            for size in RNG.choice(np.arange(51, 1000), CALLS, replace=False):
                job(int(size))
            mappings, megabytes = (usage() - before) / CALLS
            print(f"| {name} | {mappings:.1f} | {megabytes:.1f} |")


def shapes(count):
    print("| Models | Mappings | MB | Seconds each |\n|---|---|---|---|")
    start = time.perf_counter()
    for number in range(1, count + 1):
        x, rbm = bits(64, 5 + number % 40), kd.RBMLayer(2 + number // 40)
        rbm.fit(x, verbose=0)
        assert np.isfinite(rbm.predict(x)).all()
        if number % 100 == 0:
            mappings, megabytes = usage()
            print(f"| {number} | {mappings:.0f} | {megabytes:.0f} | {(time.perf_counter() - start) / 100:.2f} |")
            start = time.perf_counter()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, help="fit this many differently shaped models instead")
    count = parser.parse_args().shapes
    logging.basicConfig()
    shapes(count) if count else growth()
