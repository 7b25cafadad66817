"""Runs the code in the README and the docs, and every example, at a small size."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from PIL import Image
from support import only_on, pca_error, people

from keras_dbn.planning import training

ROOT = Path(__file__).parent.parent
TINY = "--epochs 1 --layers 8 6 2 --pretrain-epochs 1"
EXAMPLES = [
    ("anomalies", "--epochs 1 --units 8 --held-out 3", "by free energy"),
    ("autoencoder", TINY + " --filters 2", "PCA: test error"),
    ("autoencoder", "--epochs 1 --layers 2 --pretrain-epochs 1 --published-pretraining --untied", "PCA: test error"),
    ("classifier", "--epochs 1 --layers 8 --pretrain-epochs 1 --labels 500", "none, 500 labels"),
    (
        "classifier",
        "--epochs 1 --filters 2 --layers 4 --pretrain-epochs 1 --labels 500 --starts denoising",
        "500 labels",
    ),
    ("does_corruption_help", "--epochs 1 --units 8", "from noisy ones"),
    ("does_pretraining_help", "--epochs 1 --layers 2 --pretrain-epochs 1", "Pretraining none"),
    ("fill_in_digits", "--epochs 1 --units 8", "per hidden pixel"),
    ("generate_digits", "--epochs 1 --units 30 30 --ais-steps 10", "reverse"),
    ("look_inside", "--epochs 1 --layers 8 4 --patches 300 --patch-size 4", "nine restarts"),
    ("scikit_learn_digits", "--epochs 1 --units 8", "RBMTransformer: test accuracy"),
]


def test_every_example_is_listed():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {"common"} | {row[0] for row in EXAMPLES}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments", "expected"), EXAMPLES)
def test_example(name, arguments, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, "--data", "digits", "--out", str(tmp_path), *arguments.split()])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    printed = capsys.readouterr().out
    assert expected in printed
    assert not re.search(r"\b(nan|inf)\b", printed)
    source = (ROOT / "examples" / f"{name}.py").read_text()
    assert bool(list(tmp_path.glob("*.png"))) == ("savefig" in source)


def beats_pca(names):
    model, data = names["autoencoder"], names["data"]
    return model.reconstruction_error(data.x_test).mean() < pca_error(data.x_train, data.x_test, model.code_width)


def exports_alike(names):
    import tensorflow as tf

    model, x, exported = names["autoencoder"], names["data"].x_test, tf.saved_model.load("saved_model")
    return np.allclose(model.encode(x), exported.encode(x), atol=1e-4)


# What must hold of the names that each page's code leaves.
PAGES = {
    "README.md": lambda names: (
        beats_pca(names)
        and exports_alike(names)
        and names["filled"]["age"].notna().all()
        and (len(names["synthetic"]), len(names["scores"])) == (1000, 100)
    ),
    "autoencoders.md": beats_pca,
    "custom-training.md": lambda names: (
        0 < names["history"]["activity"][-1] < 1 and names["errors"][1] < names["errors"][0]
    ),
    "documents.md": lambda names: (
        (names["strengths"].shape, names["best"].shape, names["words"].shape) == ((6, 6), (40, 10), (5, 10))
    ),
    "features.md": lambda names: names["added"].shape == (4, 8, 8),
    "generative.md": lambda names: (
        abs(names["samples"].mean(axis=0) - names["bits"].mean(axis=0)).mean() < 0.08
        and (names["means"] == names["bits"][:5])[names["observed"][:5]].all()
    ),
    "images.md": lambda names: (names["maps"].shape[1:], names["samples"].shape) == ((4, 4, 16), (16, 8, 8)),
    "saving.md": lambda names: (
        exports_alike(names)
        and np.array_equal(*(names[model].predict(names["data"].x_test) for model in ("loaded", "autoencoder")))
    ),
    "scikit-learn.md": lambda names: (
        names["pipeline"].score(names["data"].x_test.reshape(-1, 64), names["data"].y_test) > 0.9
    ),
    "tables.md": lambda names: (
        names["whole"]["age"].notna().all()
        and set(names["in_oslo"]["city"]) == {"Oslo"}
        and 10 < names["served"]["age"][0] < 70
    ),
}
TEXTS = {path.name: path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


def test_every_page_with_code_is_run():
    assert {name for name, text in TEXTS.items() if "```py" in text} == set(PAGES)
    assert not any("```py\n" in text for text in TEXTS.values())


@pytest.mark.slow
@only_on("tensorflow")
@pytest.mark.parametrize("page", PAGES)
def test_page(page, tmp_path, monkeypatch, programs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "_SECONDS", 0.1)  # of `epochs="auto"`
    rng, frame = np.random.default_rng(0), people(100)
    frame.mask(rng.random(frame.shape) < 0.1).to_csv("people.csv", index=False)
    Path("family.fasta").write_text("".join(f">{n}\n{''.join(rng.choice(list('ACDEF-'), 6))}\n" for n in range(40)))
    counts = scipy.sparse.csr_array(rng.poisson(0.15, (40, 60)))
    names = {"counts": counts, "ratings": counts * 1.5, "vocabulary": np.arange(60)}
    exec(code := "".join(re.findall(r"```python\n(.*?)```", TEXTS[page], re.DOTALL)), names)
    for picture in re.findall(r'savefig\("(.*?)"', code):
        with Image.open(picture) as image:
            assert np.ptp(image.convert("L")) > 200
    assert PAGES[page](names)
    if page == "custom-training.md":  # as that page says of calling a layer inside a step
        programs.remove({"a branch waits for the device"})


def test_links_and_pictures_exist():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
