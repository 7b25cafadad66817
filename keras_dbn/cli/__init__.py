"""The `keras-dbn` command: its arguments."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from keras_dbn.cli import autoencoder, tables
from keras_dbn.data import KINDS


def _epochs(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _parser() -> argparse.ArgumentParser:
    others = f"For tables there are also the jobs {', '.join(tables.JOBS)}: see `keras-dbn impute --help`."
    parser = argparse.ArgumentParser(prog="keras-dbn", description=autoencoder.__doc__, epilog=others)
    add, sources = parser.add_argument, "a TensorFlow Datasets name, an .npy or .npz file, a table or an image folder"
    add("--data", default="digits", help=f"{sources} (default: bundled digits)")
    add("--layers", nargs="+", metavar="WIDTH", help="the dense layers, as 1000 500 250 30 (default: to suit the data)")
    add("--out", type=Path, help="the folder for results (default: a new keras-dbn-results)")
    add("--overwrite", action="store_true", help="replace earlier results in --out")
    add("--pretrain-epochs", type=_epochs, default="auto", help="for each layer (default: %(default)s)")
    add("--epochs", type=_epochs, default="auto", help="of fine-tuning (default: %(default)s)")
    add("--untied", action="store_true", help="give the decoder its own kernels")
    add("--image-size", type=int, help="longest side of a folder's images (default: up to 128)")
    return _with_shared(parser)


def _with_shared(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quiet", action="store_true", help="print only the result")
    return parser


def _pair(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, and received {text!r}")
    return name, value


def _table_parser(job: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"keras-dbn {job}", description=tables.JOBS[job].__doc__)
    parser.set_defaults(job=job)
    add, pairs = parser.add_argument, {"type": _pair, "action": "append", "default": []}
    add("table", type=Path, help="a CSV, TSV or Parquet file")
    add("--out", type=Path, help=f"the table to write (default: NAME_{job}.csv beside the input)")
    add("--overwrite", action="store_true", help="replace earlier results, though never an input")
    add("--model", type=Path, help="use this saved model instead of training one")
    add("--save-model", type=Path, metavar="FILE.keras")
    add("--epochs", type=_epochs, default="auto")
    add("--column", metavar="NAME=KIND", help=f"set a column's kind: {', '.join(KINDS)}", **pairs)  # type: ignore[arg-type]
    add("--separator")
    add("--decimal", choices=".,")
    add("--header", action=argparse.BooleanOptionalAction)
    add("--encoding", default="utf-8-sig")
    if job == "sample":
        add("--rows", type=int, help="how many to draw (default: as many as the table has)")
        add("--given", metavar="NAME=VALUE", help="hold a column fixed", **pairs)  # type: ignore[arg-type]
    if job == "encode":
        add("--layers", nargs="+", metavar="WIDTH", help="as 64 32 2 (default: to suit the table)")
    return _with_shared(parser)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        if words and words[0] in tables.JOBS:
            tables.run(_table_parser(words[0]).parse_args(words[1:]))
        else:
            autoencoder.run(_parser().parse_args(words))
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"keras-dbn: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("keras-dbn: interrupted", file=sys.stderr)
        return 130
    return 0
