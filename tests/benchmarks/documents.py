"""Word counts with default settings, beside LSA and LDA. Takes an .npz file of x_train, x_test, y_train and y_test."""

import argparse
import resource
import time

import numpy as np
import scipy.sparse
from sklearn.decomposition import LatentDirichletAllocation, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import keras_dbn as kd

TOPICS = 50


def precision(encode, train, labels, queries, truth):
    """Of the 100 nearest training documents, by the cosine of their codes."""
    nearest = np.argpartition(-normalize(encode(queries)) @ normalize(encode(train)).T, 100, axis=1)[:, :100]
    return float((labels[nearest] == truth[:, None]).mean())


def lsa(x, width):
    return make_pipeline(TfidfTransformer(sublinear_tf=True), TruncatedSVD(width, random_state=0)).fit(x)


def autoencoder(x, width, seed):
    model = kd.greedy_pretrain([500, 250, width], x, "auto", seed=seed, verbose=0)
    model.fit(x, epochs="auto", verbose=0)
    return model


def retrieval(data, options):
    split = data["x_train"], data["y_train"], data["x_test"], data["y_test"]
    print(
        "LSA:", {width: round(precision(lsa(split[0], width).transform, *split), 3) for width in (10, 20, 32, 50, 100)}
    )
    for seed in options.seeds:
        start, model = time.perf_counter(), autoencoder(split[0], 10, seed)
        print(f"Autoencoder: {precision(model.encode, *split):.3f}, {time.perf_counter() - start:.0f} s", flush=True)


def plane(data, options):
    x, test = data["x_train"], data["x_test"]
    codes = {"Autoencoder": autoencoder(x, 2, options.seeds[0]).encode(test), "LSA": lsa(x, 2).transform(test)}
    kd.plots.codes(codes, data["classes"][data["y_test"]]).savefig("documents_2.png", dpi=90)


def lda_perplexity(lda, x):
    """As `kd.likelihood.perplexity`."""
    given = x.astype(int)
    given.data = np.random.default_rng(0).binomial(given.data, 0.5)
    log_p = np.log(lda.transform(given) @ normalize(lda.components_, "l1"))
    return float(np.exp(-(x - given).multiply(log_p).sum() / (x - given).sum()))


def perplexity(data, options):
    x, test = data["x_train"], data["x_test"]

    def lda(rows, priors, seed):
        return LatentDirichletAllocation(
            TOPICS, doc_topic_prior=priors[0], topic_word_prior=priors[1], max_iter=30, random_state=seed
        ).fit(rows)

    tried = {
        priors: lda_perplexity(lda(x[1500:], priors, 0), x[:1500]) for priors in [(None, None), (0.1, 0.1), (0.3, 0.1)]
    }
    print("LDA's priors on validation rows:", tried)
    for seed in options.seeds:
        rbm, peer = kd.RBMLayer(TOPICS, seed=seed), lda(x, min(tried, key=tried.get), seed)
        rbm.fit(x, epochs="auto", verbose=0)
        print(f"RBM {kd.likelihood.perplexity(rbm, test):.0f}, LDA {lda_perplexity(peer, test):.0f}", flush=True)


def large(data, options):
    """100,000 random documents of 100 entries among 50,000 words. Run it alone, since the peak is the process's."""
    rng = np.random.default_rng(0)
    words = (rng.integers(500, size=(100_000, 100)) + 500 * np.arange(100)).ravel().astype("int32")
    x = scipy.sparse.csr_array((rng.geometric(0.7, len(words)).astype("float32"), words, 100 * np.arange(100_001)))
    rbm = kd.RBMLayer(TOPICS, seed=0)
    for name, job in {"One epoch": lambda: rbm.fit(x, verbose=0), "Encoding": lambda: rbm.encode(x)}.items():
        start = time.perf_counter()
        job()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{name}: {time.perf_counter() - start:.1f} s, peak {peak} MB")


SUITES = {suite.__name__: suite for suite in (retrieval, plane, perplexity, large)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    data = {
        key: scipy.sparse.csr_array(x.astype("float32")) if x.ndim == 2 else x
        for key, x in np.load(options.data).items()
    }
    for suite in options.suites:
        SUITES[suite](data, options)
