"""The options that the examples share."""

import argparse
from pathlib import Path

import keras

import keras_dbn as kd


def options(description: str, data: str = "mnist", epochs: int = 10, **others) -> argparse.Namespace:
    """Each of `others` becomes an option with that default."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", default=data, help="a TensorFlow Datasets name, a file or a folder")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for pictures")
    parser.add_argument("--precision", default="float32", help="a Keras dtype policy, such as mixed_bfloat16")
    for name, default in {"epochs": epochs, "seed": 0, **others}.items():
        if isinstance(default, bool):
            kind = {"action": "store_true"}
        elif isinstance(default, list):
            kind = {"type": type(default[0]), "nargs": "+", "default": default}
        else:
            kind = {"type": type(default), "default": default}
        parser.add_argument("--" + name.replace("_", "-"), help=" ", **kind)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    keras.config.set_dtype_policy(args.precision)
    keras.utils.set_random_seed(args.seed)
    return args


def binary_digits(source: str) -> kd.datasets.Data:
    data = kd.datasets.load(source)
    return kd.datasets.Data(data.x_train.round(), data.x_test.round(), data.y_train, data.y_test)
