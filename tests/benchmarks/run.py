"""Benchmarks keras_dbn beside its peers on the current backend. Prints tables and writes JSON."""

import argparse
import json
import os
import platform
from pathlib import Path

import defaults
import harness
import keras
import memory
import races
from throughput import SUITES

from keras_dbn.backend import NAME, backend

names = [*SUITES, "memory", "defaults", *races.RACES]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of {names} (default: all that need no real data)")
parser.add_argument("--json", type=Path, default=Path(f"results/benchmark_{NAME}.json"))
parser.add_argument("--no-peers", action="store_true")
parser.add_argument("--mnist", default="mnist")
parser.add_argument("--binarized-mnist", default="binarized_mnist")
options = parser.parse_args()
if set(options.suites) - set(names):
    parser.error(f"choose suites from {names}")

peak_rate = harness.matrix_product_rate()
report = {
    "backend": NAME,
    "keras": keras.version(),
    "accelerator": backend.on_accelerator(),
    "machine": f"{platform.machine()}, {os.cpu_count()} cores",
    "peak_gflops": round(peak_rate / 1e9),
}
print(report)
options.json.parent.mkdir(parents=True, exist_ok=True)
for name in options.suites or [*SUITES, "memory"]:
    print(f"\n{name}", flush=True)
    if name in SUITES:
        print(harness.HEADER)
        report[name] = []
        for case in SUITES[name]():
            report[name].append(harness.measure(case, peak_rate, not options.no_peers))
            print(harness.table_row(report[name][-1]), flush=True)
    elif name in races.RACES:
        report[name] = races.run(races.RACES[name], options)
    elif name == "defaults":
        report[name] = defaults.measure(options)
    else:
        report[name] = memory.measure()
    options.json.write_text(json.dumps(report, indent=2) + "\n")
