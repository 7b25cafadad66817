"""Alignments as people's files hold them, and what an RBM finds in them."""

import gzip

import numpy as np
import pandas as pd
import pytest

import keras_dbn as kd
from keras_dbn.plots.sequences import site_statistics

CLEAN = ">one\nMKV-LE\n>two words\nMRVWXE\n"


def read(tmp_path, text, name="family.fasta", **options):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return kd.datasets.read_fasta(tmp_path / name, **options)


def letters(frame):
    return frame.astype(object).fillna("?").sum(axis=1).to_dict()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff>one\r\nMKV\r\n-LE\r\n\r\n>two words \r\nMRV WXE\r\n",
        ">one\nmkv.le*\n>two words\nmrvwxe*",
        ">one\nMKggV-LE\n>two words\nMRVWXaE\n",
    ],
)
def test_files_as_people_keep_them(tmp_path, text):
    for name in ("family.fasta", "family.fa.gz"):
        frame = read(tmp_path, text, name)
        assert letters(frame) == {"one": "MKV-LE", "two words": "MRVW?E"}
        assert (list(frame), len(frame[1].cat.categories)) == ([1, 2, 3, 4, 5, 6], 21)


def test_rna_has_its_own_letters_and_bad_files_are_named(tmp_path):
    assert letters(read(tmp_path, ">a\nACGUN-\n>b\nuugtaa\n")) == {"a": "ACGU?-", "b": "UUGUAA"}
    assert letters(read(tmp_path, ">a\nACGN\n", alphabet="protein")) == {"a": "ACGN"}
    for text, message in [
        (CLEAN + ">short\nMKV\n", "'short' has 3 sites, and most have 6"),
        (CLEAN + ">odd\nMK1234\n", "'odd' holds"),
        ("MKVLE\n", "no sequences"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(tmp_path, text)


def test_weights_count_near_duplicates():
    codes = np.random.default_rng(0).integers(2, size=(50, 10))
    frame = pd.DataFrame(np.array(list("AC"))[codes])
    np.testing.assert_allclose(kd.datasets.sequence_weights(frame), 1 / ((codes[:, None] == codes).sum(2) >= 8).sum(1))


@pytest.mark.slow
def test_couplings_find_direct_links_and_samples_keep_them():
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(1500, 8))
    for first, second in [(0, 3), (3, 6)]:  # so 0 and 6 correlate too, but only through 3
        codes[:, second] = np.where(rng.random(1500) < 0.8, 3 - codes[:, first], codes[:, second])
    frame, rbm = pd.DataFrame(np.array(list("ACGU"))[codes]), kd.RBMLayer(24, seed=0)
    rbm.fit(frame, epochs=25, batch_size=50, verbose=0)
    strengths, drawn = rbm.couplings(), rbm.sample(2000)
    np.testing.assert_allclose(strengths, strengths.T, atol=1e-5)
    assert sorted(np.argsort(-np.triu(strengths), axis=None)[:2]) == [0 * 8 + 3, 3 * 8 + 6]
    assert strengths[0, 6] < 0.6 * strengths[0, 3]
    single, pairs = site_statistics(frame, frame)
    assert (single[0], pairs[0]) == pytest.approx(
        ((codes[:, 0] == 0).mean(), np.cov(codes[:, :2].T == 0, bias=True)[0, 1]), abs=1e-5
    )
    assert np.corrcoef(pairs, site_statistics(drawn, frame)[1])[0, 1] > 0.95
    assert "r = 0.9" in kd.plots.statistics(frame, drawn).axes[1].get_title()
    logo = kd.plots.letters(kd.FeatureVisualizer(rbm, frame).responses(0, [0, 1]))
    assert all(axes.collections[0].get_paths() for axes in logo.axes)
