"""The same work in each library, through the interfaces that users call."""

import subprocess
import sys
import tempfile
from functools import partial

import keras
import numpy as np
import peers
from harness import OURS, Case, forget_programs

import keras_dbn as kd
from keras_dbn.backend import NAME, backend
from keras_dbn.estimators import AutoencoderTransformer, RBMTransformer

VISIBLE, HIDDEN, WIDTHS = 784, 500, [1000, 500, 250, 30]
PRODUCT = 2 * VISIBLE * HIDDEN
# An accelerator needs more work to be timed fairly.
SCALE = 20 if backend.on_accelerator() else 1
# scikit-learn stays on the CPU, where an accelerator's larger jobs would take it many minutes.
MOST_HOST_FLOPS = 1e12


def bits(rows, width=VISIBLE):
    return (np.random.default_rng(0).random((rows, width), "float32") < 0.13).astype("float32")


def fitting(model, x, batch, epochs, optimizer="auto"):
    model.compile(optimizer)
    return lambda: model.fit(x, batch_size=batch, epochs=epochs, verbose=0)


def plain_fit(x, hidden, batch, epochs, sampler=None, **options):
    """scikit-learn's work: plain SGD, no centering, and as many chains as rows in a batch."""
    rbm = kd.RBMLayer(hidden, sampler=sampler or kd.samplers.PCD(num_chains=batch), centered=False, **options)
    return fitting(rbm, x, batch, epochs, keras.optimizers.SGD(peers.RATE))


def pcd_case(visible, hidden, batch, steps, epochs, label="", wrap=lambda x: x, **options):
    x, epochs = bits(batch * steps, visible), epochs * SCALE
    work = (x, hidden, batch, epochs)
    contenders = {
        OURS: lambda: plain_fit(wrap(x), *work[1:], **options),
        "scikit-learn": partial(peers.sklearn_fit, *work),
        "rbms": partial(peers.rbms_fit, *work),
    }
    name = f"PCD-1 {visible}x{hidden}, batch {batch}{label}, {steps * epochs} steps"
    flops = 10 * visible * hidden * len(x) * epochs
    if SCALE > 1 and flops > MOST_HOST_FLOPS:
        del contenders["scikit-learn"]
    return Case(name, contenders, flops)


def headline():
    yield pcd_case(VISIBLE, HIDDEN, 100, 100, 5)
    yield pcd_case(VISIBLE, HIDDEN, 100, 100, 5, ", mixed_bfloat16", dtype="mixed_bfloat16")
    if backend.on_accelerator():
        yield pcd_case(4096, 4096, 4096, 8, 1, ", mixed_bfloat16", dtype="mixed_bfloat16")


def sizes():
    for visible, hidden, batch, steps, epochs in [
        (64, 64, 20, 1000, 4),
        (64, 64, 100, 500, 3),
        (64, 64, 1000, 100, 3),
        (VISIBLE, HIDDEN, 20, 200, 2),
        (VISIBLE, HIDDEN, 1000, 10, 3),
        (4096, 4096, 20, 10, 1),
        (4096, 4096, 100, 6, 1),
        (4096, 4096, 1000, 2, 1),
    ]:
        yield pcd_case(visible, hidden, batch, steps, epochs)


def training():
    x, epochs = bits(10_000), 2 * SCALE
    work, rows = (x, HIDDEN, 100, epochs), len(x) * epochs
    if NAME == "tensorflow":
        import tensorflow as tf

        yield pcd_case(
            VISIBLE, HIDDEN, 100, 100, 3, ", tf.data", lambda x: tf.data.Dataset.from_tensor_slices(x).batch(100)
        )
    for k, part in [(1, x), (10, x[:2000])]:
        job = (part, *work[1:])
        contenders = {
            OURS: partial(plain_fit, *job, kd.samplers.CD(k)),
            "learnergy": partial(peers.learnergy_fit, *job, k),
            "rbms": partial(peers.rbms_fit, *job, k, persistent=False),
        }
        yield Case(f"CD-{k}, {len(part) * epochs // 100} steps", contenders, (3 + 2 * k) * PRODUCT * len(part) * epochs)
    steps = f"{rows // 100} steps"
    gaussian = partial(plain_fit, *work, "cd", visible="gaussian", learn_variance=False)
    contenders = {OURS: gaussian, "learnergy": partial(peers.learnergy_fit, *work, gaussian=True)}
    yield Case(f"CD-1, Gaussian units, {steps}", contenders, 5 * PRODUCT * rows)
    yield Case(
        f"`RBMLayer` defaults, {steps}",
        {OURS: lambda: fitting(kd.RBMLayer(HIDDEN), x, 100, epochs)},
        5 * PRODUCT * rows,
    )
    tempering = partial(plain_fit, x[:2000], *work[1:], "pt")
    yield Case(f"Tempering, 10 x 100 chains, {20 * epochs} steps", {OURS: tempering}, 23 * PRODUCT * 2000 * epochs)
    contenders = {
        OURS: lambda: fitting(kd.DenoisingDense(HIDDEN), x, 100, epochs),
        "Keras": partial(peers.keras_fit, x, [HIDDEN], 100, epochs, noise=0.25),
    }
    yield Case(f"`DenoisingDense`, {steps}", contenders, 5 * PRODUCT * rows)
    weights = sum(a * b for a, b in zip([VISIBLE, *WIDTHS], WIDTHS, strict=False))
    for dtype in ("float32", "mixed_bfloat16"):
        contenders = {
            OURS: lambda dtype=dtype: fitting(kd.UnrolledAutoencoder(WIDTHS, dtype=dtype), x, 250, SCALE),
            "Keras": partial(peers.keras_fit, x, WIDTHS, 250, SCALE, dtype=dtype),
        }
        name = f"Fine-tuning 784-1000-500-250-30, {dtype}, {40 * SCALE} steps"
        yield Case(name, contenders, (12 * weights - 2e3 * VISIBLE) * len(x) * SCALE)


def convolutional_and_deep():
    for shape, filters, size, rows in [((28, 28, 1), 16, 7, 2000), ((32, 32, 3), 32, 5, 1000)]:
        images, positions = bits(rows, np.prod(shape)).reshape(-1, *shape), (shape[0] - size + 1) ** 2
        rbm = partial(kd.ConvRBMLayer, filters, size, padding="valid", centered=False)
        contenders = {
            OURS: lambda rbm=rbm, images=images: fitting(rbm(), images, 100, SCALE, keras.optimizers.SGD(1e-5)),
            "learnergy": partial(peers.learnergy_convolution, images, filters, size, 100, SCALE),
        }
        image, steps = "x".join(map(str, shape)), rows // 100 * SCALE
        name = f"Convolutional CD-1, {image}, {filters} filters of {size}x{size}, {steps} steps"
        yield Case(name, contenders, 10 * positions * size**2 * shape[2] * filters * rows * SCALE)

    x = bits(4000)
    images, relu = x[:2000].reshape(-1, 28, 28, 1), {"activation": "relu"}

    def convolutional():
        layers = [*(kd.DenoisingConv2D(count, 4, 2, **relu) for count in (32, 64)), kd.DenoisingDense(256, **relu), 30]
        return fitting(kd.UnrolledAutoencoder(layers, tied=False), images, 100, SCALE, "adam")

    contenders = {
        OURS: convolutional,
        "Keras": partial(peers.keras_convolutional_fit, images, [32, 64], [256, 30], 100, SCALE),
    }
    links = 196 * 16 * 32 + 49 * 512 * 64 + 3136 * 256 + 256 * 30
    yield Case(
        f"Convolutional fine-tuning 32-64-256-30, {20 * SCALE} steps", contenders, 12 * links * len(images) * SCALE
    )

    def deep():
        return fitting(
            kd.DeepBoltzmannMachine([500, 1000], centered=False), x, 100, SCALE, keras.optimizers.SGD(peers.RATE)
        )

    contenders = {OURS: deep, "plain PyTorch": partial(peers.torch_deep_machine, x, [500, 1000], 100, SCALE, 3, 5)}
    flops = 13 * PRODUCT + 18 * 2 * 500 * 1000
    yield Case(f"Deep machine 784-500-1000, PCD-5, {40 * SCALE} steps", contenders, flops * len(x) * SCALE)


def compiling(job, *args, **kwargs):
    def call():
        forget_programs()
        job(*args, **kwargs)

    return call


def whole_jobs():
    """Each call makes new models. Compiling is inside the time, unless the job is a repeat of an alike one."""
    digits = kd.datasets.load("digits").x_train.reshape(-1, 64)
    for name, x, widths, batch, epochs in [
        ("digits", digits, [128, 64, 8], 15, 10),
        ("784-500-250", bits(20_000), [500, 250], 100, 3),
    ]:
        job = partial(kd.greedy_pretrain, widths, x, epochs, batch_size=batch, verbose=0)
        contenders = {
            OURS: partial(compiling, job),
            "learnergy": partial(peers.learnergy_stack, x, widths, batch, epochs),
        }
        yield Case(f"`greedy_pretrain`, {name}, {epochs} epochs", contenders)
        if x is digits:
            yield Case("The same, repeated", contenders | {OURS: partial(partial, job)})
    for name, x, hidden, epochs in [("digits", digits, 100, 10), ("784x500", bits(20_000), HIDDEN, 4)]:
        ours = RBMTransformer(hidden, learning_rate=peers.RATE, batch_size=100, n_iter=epochs, sampler="pcd")
        contenders = {
            OURS: partial(compiling, ours.fit, x),
            "scikit-learn": partial(peers.sklearn_fit, x, hidden, 100, epochs),
        }
        yield Case(f"`RBMTransformer.fit`, {name}, {epochs} epochs", contenders)
        if x is digits:
            yield Case("The same, repeated", contenders | {OURS: partial(partial, ours.fit, x)})
    yield Case("`AutoencoderTransformer.fit`, digits", {OURS: partial(compiling, AutoencoderTransformer().fit, digits)})


def command():
    def run():
        with tempfile.TemporaryDirectory() as out:
            subprocess.run([sys.executable, "-m", "keras_dbn.cli", "--out", out], check=True, capture_output=True)

    yield Case("`keras-dbn` with no arguments", {OURS: lambda: run})


def inference():
    x, steps = bits(20_000), 500 * SCALE
    rbm = kd.RBMLayer(HIDDEN)
    rbm.fit(x[:1000], verbose=0)
    theirs = peers.sklearn_rbm(x[:1000], HIDDEN)

    def repeated(function, rows, times):
        return lambda: [function(rows) for _ in range(times)]

    for name, rows, times in [("one row, 500 times", x[:1], 500), ("20,000 rows", x, 1)]:
        contenders = {
            OURS: partial(repeated, rbm.predict, rows, times),
            "scikit-learn": partial(repeated, theirs.transform, rows, times),
        }
        yield Case(f"Encoding {name}", contenders, PRODUCT * len(rows) * times)
    contenders = {
        OURS: partial(partial, rbm.sample, 100, steps, sampler="pcd"),
        "scikit-learn": partial(peers.sklearn_gibbs, x[:100], HIDDEN, steps),
        "rbms": partial(peers.rbms_gibbs, x[:100], HIDDEN, steps),
    }
    yield Case(f"Gibbs sampling, 100 chains, {steps} steps", contenders, 2 * PRODUCT * 100 * steps)
    contenders = {
        OURS: partial(partial, kd.likelihood.ais, rbm, x[:100], steps=steps, num_chains=50, verbose=0),
        "rbms": partial(peers.rbms_ais, VISIBLE, HIDDEN, 100, steps),
    }
    yield Case(f"AIS, 100 chains, {steps} steps", contenders, 2 * PRODUCT * 100 * steps)
    imputing = partial(partial, rbm.impute, x[:50], np.arange(VISIBLE) < 392, steps=100)
    yield Case("Imputing 50 rows, 10 chains each, 100 steps", {OURS: imputing}, 2 * PRODUCT * 500 * 100)


SUITES = {
    suite.__name__: suite
    for suite in (headline, sizes, training, convolutional_and_deep, inference, whole_jobs, command)
}
