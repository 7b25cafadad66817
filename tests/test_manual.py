"""Runs the code in the README and the guide, and every example, at a small size."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from PIL import Image
from sklearn.decomposition import PCA
from support import only_on, people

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


def test_every_example_is_listed():
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {"common"} | {row[0] for row in EXAMPLES}


@pytest.mark.slow
@only_on("tensorflow")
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


@only_on("tensorflow")
@pytest.mark.parametrize("page", ["README.md", pytest.param("docs/guide.md", marks=pytest.mark.slow)])
def test_page(page, tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.chdir(tmp_path)
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    for block in blocks:
        exec(block, names)
    model, data, text = names["autoencoder"], names["data"], "".join(blocks)
    train, test = (x.reshape(-1, 64) for x in (data.x_train, data.x_test))
    pca = PCA(model.code_width).fit(train)
    assert (
        model.reconstruction_error(test).mean()
        < ((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(1).mean()
    )
    exported = tf.saved_model.load("saved_model")
    np.testing.assert_allclose(names["codes"], exported.encode(data.x_test), atol=1e-4)
    for picture in re.findall(r'savefig\("(.*?)"', text):
        with Image.open(picture) as image:
            assert np.ptp(image.convert("L")) > 200
    if "guide" in page:
        np.testing.assert_array_equal(names["loaded"].predict(test), model.predict(test))
        known = names["observed"][:5]
        np.testing.assert_array_equal(names["means"][known], names["bits"][:5][known])
        assert abs(names["samples"].mean(axis=0) - names["bits"].mean(axis=0)).mean() < 0.08
        assert names["pipeline"].score(test, data.y_test) > 0.9


@only_on("torch")  # the one that does not compile each of these models
@pytest.mark.parametrize("page", ["tables.md", "documents.md"])
def test_job_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, frame = np.random.default_rng(0), people(100)
    frame.mask(rng.random(frame.shape) < 0.1).to_csv("people.csv", index=False)
    Path("family.fasta").write_text("".join(f">{n}\n{''.join(rng.choice(list('ACDEF-'), 6))}\n" for n in range(40)))
    counts = scipy.sparse.csr_array(rng.poisson(0.15, (40, 60)))
    names = {"counts": counts, "ratings": counts * 1.5, "vocabulary": np.arange(60)}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(block.replace('"auto"', "1"), names)
    if page == "tables.md":
        assert (names["whole"]["age"].notna().all(), set(names["in_oslo"]["city"])) == (True, {"Oslo"})
    else:
        assert (names["strengths"].shape, names["best"].shape, names["words"].shape) == ((6, 6), (40, 10), (5, 10))


def test_links_and_pictures_exist():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
