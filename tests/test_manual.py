"""Runs the code in the README and the guide, and every example, at a small size."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from support import only_on

ROOT = Path(__file__).parent.parent
TINY = "--epochs 1 --layers 8 6 2 --pretrain-epochs 1"
EXAMPLES = [
    ("anomalies", "--epochs 1 --units 8 --held-out 3", "by free energy"),
    ("autoencoder", TINY, "PCA: test error"),
    ("autoencoder", "--epochs 1 --layers 2 --pretrain-epochs 1 --published-pretraining --untied", "PCA: test error"),
    ("classifier", "--epochs 1 --layers 8 --pretrain-epochs 1 --labels 500", "none, 500 labels"),
    ("does_corruption_help", "--epochs 1 --units 8", "from noisy ones"),
    ("does_pretraining_help", "--epochs 1 --layers 2 --pretrain-epochs 1", "Pretraining none"),
    ("fill_in_digits", "--epochs 1 --units 8", "per hidden pixel"),
    ("generate_digits", "--epochs 1 --units 30 --ais-steps 10", "reverse"),
    ("look_inside", "--epochs 1 --layers 8 4 --patches 300 --patch-size 4", "nine restarts"),
    ("scikit_learn_digits", "--epochs 1 --units 8", "RBMTransformer: test accuracy"),
]
pytestmark = [only_on("tensorflow")]


def test_every_example_is_listed():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {"common"} | {row[0] for row in EXAMPLES}


@pytest.mark.parametrize(("name", "arguments", "expected"), EXAMPLES)
def test_example(name, arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, "--data", "digits", "--out", str(tmp_path), *arguments.split()])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    assert names["autoencoder"].built
