"""Times contenders turn about, and prints the result."""

import dataclasses
import statistics
import time
from collections.abc import Callable

import keras
import numpy as np

from keras_dbn.backend.programs import shared_programs

OURS = "keras_dbn"
ROUNDS = 3


@dataclasses.dataclass
class Case:
    """`contenders` maps a name to a function that sets up, untimed, and returns the call to time."""

    name: str
    contenders: dict[str, Callable]
    flops: float = 0


def forget_programs():
    """Makes the next new model compile, as the first of its kind in a process does."""
    shared_programs.clear()


def seconds(call):
    time.sleep(0.1)  # lets the last contender's threads stop spinning
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def matrix_product_rate():
    """The best float32 rate, in operations a second, of NumPy and of the Keras backend."""
    host = np.ones((2048, 2048), "float32")
    device = keras.ops.convert_to_tensor(host)
    calls = [lambda: host @ host, lambda: float(keras.ops.matmul(device, device)[0, 0])]
    return 2 * 2048**3 / min(seconds(call) for call in calls for _ in range(4))


def measure(case, peak_rate, with_peers=True):
    forget_programs()
    calls = {}
    for name, set_up in case.contenders.items():
        try:
            if with_peers or name == OURS:
                calls[name] = set_up()
        except ImportError as error:
            print(f"  ({name} is left out: {error})")
    first = {name: seconds(call) for name, call in calls.items()}
    rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in calls}
    ours = medians.pop(OURS)
    peer = min(medians, key=medians.get, default=None)
    return {
        "case": case.name,
        "seconds": ours,
        "compile_seconds": max(0, first[OURS] - ours),
        "share_of_peak": case.flops / ours / peak_rate if case.flops else None,
        "peers": medians,
        "fastest_peer": peer,
        "speedup": peer and medians[peer] / ours,
    }


HEADER = "| Work | Seconds | Compiling | Of peak | Fastest peer | Its seconds | Speed-up |\n" + "|---" * 7 + "|"


def table_row(row):
    share = "" if row["share_of_peak"] is None else f"{row['share_of_peak']:.0%}"
    peer = row["fastest_peer"]
    rival = f"{peer} | {row['peers'][peer]:.3g} | {row['speedup']:.2f}" if peer else " | | "
    return f"| {row['case']} | {row['seconds']:.3g} | {row['compile_seconds']:.1f} | {share} | {rival} |"
