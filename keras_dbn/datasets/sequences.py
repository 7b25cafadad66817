"""Aligned protein and RNA sequences."""

import collections
import gzip
import os
import string
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from keras_dbn import settings
from keras_dbn.planning import find_schema

_ALPHABETS = {"protein": "-ACDEFGHIKLMNPQRSTVWY", "rna": "-ACGU", "dna": "-ACGT"}
_NO_LOWER_CASE = str.maketrans("", "", string.ascii_lowercase + ".")
_COMPARED_PAIRS = 2**24


def read_fasta(path: str | os.PathLike[str], alphabet: str | None = None) -> pd.DataFrame:
    """An alignment, which may be gzipped, as a frame with a row for each sequence and a column for each site.

    "-" and "." are the class "-". Letters that leave the residue open, such as X, or N in RNA, are missing values.
    Lower case is read as upper case, except in an A3M file, whose rows line up only without it.

    Args:
        alphabet: "protein", "rna" or "dna". By default the one that the letters show.
    """
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    path = Path(path).expanduser()
    if alphabet not in (None, *_ALPHABETS):
        raise ValueError(f"`alphabet` must be one of {list(_ALPHABETS)}. Received: alphabet={alphabet!r}")
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            records = [
                (title.strip(), "".join(text.split()).removesuffix("*")) for title, text in SimpleFastaParser(file)
            ]
    except UnicodeError as error:
        raise ValueError(f"Cannot read {str(path)!r}: {error}. Save it as UTF-8 text.") from error
    if not any(text for _, text in records):
        raise ValueError(f"{str(path)!r} holds no sequences. Each must follow a line that starts with '>'.")
    names, texts = [title for title, _ in records], _aligned(records)
    for name, text in zip(names, texts, strict=True):
        if strays := set(text) - set(string.ascii_uppercase + "-*?"):
            raise ValueError(f"The sequence {name!r} holds {sorted(strays)}, which are not residues.")
    letters = np.frombuffer("".join(texts).encode(), "uint8").reshape(len(texts), -1)
    classes = _ALPHABETS[alphabet or _shown_alphabet(letters)]
    places = np.full(256, -1, "int8")
    if len(classes) == len(_ALPHABETS["rna"]):
        places[[ord("T"), ord("U")]] = len(classes) - 1
    places[list(classes.encode())] = range(len(classes))
    sites = {site: pd.Categorical.from_codes(codes, list(classes)) for site, codes in enumerate(places[letters].T, 1)}
    return pd.DataFrame(sites, pd.Index(names, name="sequence"))


def _aligned(records: list[tuple[str, str]]) -> list[str]:
    for texts in ([text for _, text in records], [text.translate(_NO_LOWER_CASE) for _, text in records]):
        if len(set(map(len, texts))) == 1 and texts[0]:
            return [text.upper().replace(".", "-") for text in texts]
    usual = collections.Counter(len(text) for _, text in records).most_common(1)[0][0]
    name, text = next(record for record in records if len(record[1]) != usual)
    raise ValueError(f"The sequence {name!r} has {len(text)} sites, and most have {usual}. Align the sequences first.")


def _shown_alphabet(letters: np.ndarray) -> str:
    counts = dict(zip(map(chr, range(256)), np.bincount(letters.ravel(), minlength=256), strict=True))
    if sum(counts[letter] for letter in "ACGTUN") < 0.9 * (letters.size - counts["-"]):
        return "protein"
    return "dna" if counts["T"] > counts["U"] else "rna"


def sequence_weights(sequences: Any, identity: float = 0.8) -> np.ndarray:
    """For `sample_weight`: one over the number of rows, itself included, that agree with a row at this share of sites.

    Every pair is compared, so the time grows with the square of the number of rows.
    """
    settings.check_between("identity", identity, 0, 1 + 1e-9)
    codes = find_schema(sequences, dict.fromkeys(sequences.columns, "category")).encode(sequences)
    (count, sites), codes = codes.shape, np.nan_to_num(codes + 1).astype(int)
    places = codes + np.arange(sites) * (codes.max() + 1)
    marks = scipy.sparse.csr_array((np.ones(codes.size, "float32"), places.ravel(), np.arange(count + 1) * sites))
    size, neighbours = max(1, _COMPARED_PAIRS // max(marks.shape)), []
    for start in range(0, count, size):
        neighbours.append((marks @ marks[start : start + size].toarray().T >= identity * sites - 1e-6).sum(axis=0))
    return 1 / np.concatenate(neighbours)
