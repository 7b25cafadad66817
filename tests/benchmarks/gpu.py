"""Checks keras_dbn on a GPU and times the headline work. Fails unless all ran there and agrees with the CPU."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
# Rounding can flip a sampled bit, which moves a tiny model's results by much more than the rounding.
TOLERANCE = 0.05


def device_of(x):
    return ", ".join(f"{one.platform}:{one.id}" for one in x.devices()) if hasattr(x, "devices") else str(x.device)


def work(names, path):
    """Runs every model's hot loops, and saves their results and the devices that held them."""
    sys.path.insert(0, str(HERE.parent))
    import keras

    from keras_dbn.backend import NAME, backend

    devices, make_program = set(), backend.program

    def watched(*options):
        program = make_program(*options)

        def run(function, variables, tensors):
            outputs = program(function, variables, tensors)
            held = [*keras.tree.flatten(outputs), *(variable.value for variable in variables)]
            devices.update(device_of(x) for x in held if keras.ops.is_tensor(x))
            return outputs

        return run

    backend.program = watched
    import catalogue

    results = {name: catalogue.hot_loops(name)[1] for name in names or catalogue.MODELS}
    report = {"backend": NAME, "keras": keras.version(), "devices": sorted(devices), "results": results}
    Path(path).write_text(json.dumps(report, default=lambda array: array.tolist()))


def difference(ours, reference):
    return float(np.linalg.norm(np.subtract(ours, reference)) / max(np.linalg.norm(reference), 1e-9))


def check(names, scratch):
    # Without TF32, the GPU rounds about as the CPU does. The benchmark leaves it on.
    sides = {"gpu": {"NVIDIA_TF32_OVERRIDE": "0"}, "cpu": {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}}
    command = [sys.executable, __file__, "--models", *names, "--work"]
    runs = [subprocess.Popen([*command, scratch / side], env=os.environ | extra) for side, extra in sides.items()]
    if any([run.wait() for run in runs]):  # noqa: C419  (waits for both)
        return {"on_gpu": False, "agrees": False, "error": "A model failed to run. Its traceback was printed."}
    report, reference = (json.loads((scratch / side).read_text()) for side in sides)
    differences = {
        name: {job: difference(value, reference["results"][name][job]) for job, value in jobs.items()}
        for name, jobs in report.pop("results").items()
    }
    return report | {
        "on_gpu": all("gpu" in device.lower() or "cuda" in device for device in report["devices"]),
        "agrees": all(value < TOLERANCE for jobs in differences.values() for value in jobs.values()),
        "differences": differences,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("results/gpu.json"))
    parser.add_argument("--models", nargs="*", default=[], help="rows of tests/catalogue.py (default: all)")
    parser.add_argument("--no-benchmark", action="store_true")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.models, options.work)
    with tempfile.TemporaryDirectory() as scratch:
        report = check(options.models, Path(scratch))
        if shutil.which("nvidia-smi"):
            report["card"] = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout.strip()
        timings = Path(scratch, "timings")
        if not options.no_benchmark:
            subprocess.run([sys.executable, HERE / "run.py", "headline", "--json", timings])
        report["benchmark"] = json.loads(timings.read_text()) if timings.exists() else None
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(report, indent=2) + "\n")
    print(f"Ran on a GPU: {report['on_gpu']}. Agrees with the CPU: {report['agrees']}. Details are in {options.json}")
    return not (report["on_gpu"] and report["agrees"])


if __name__ == "__main__":
    sys.exit(main())
