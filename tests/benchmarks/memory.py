"""Peak memory and time of whole processes. `python memory.py JOB SIZE` runs one job and prints both."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import keras_dbn as kd


def stream(rows):
    def batches():
        rng = np.random.default_rng(0)
        return (rng.random((100, 784), "float32") for _ in range(rows // 100))

    kd.greedy_pretrain([128, 30], batches, epochs=1, verbose=0).fit(batches, verbose=0)


def maximize(units):
    model = kd.UnrolledAutoencoder([500, units], seed=0)
    model.build((None, 784))
    kd.FeatureVisualizer(model).maximize(1)


def measure():
    results = []
    for job, size in [("stream", 30_000), ("stream", 300_000), ("maximize", 1000)]:
        output = subprocess.run([sys.executable, __file__, job, str(size)], check=True, capture_output=True).stdout
        results.append({"job": job, "size": size} | json.loads(output.splitlines()[-1]))
        print(" ", results[-1], flush=True)
    return results


if __name__ == "__main__":
    start = time.perf_counter()
    {"stream": stream, "maximize": maximize}[sys.argv[1]](int(sys.argv[2]))
    # Linux's own figure, since `getrusage` would include the parent's peak.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(json.dumps({"seconds": round(time.perf_counter() - start, 1), "peak_megabytes": peak // 1024}))
