"""Time to the same quality, from a new model, compiling included. Each race takes real data."""

import time
from functools import partial

import keras
import numpy as np
import peers
from harness import OURS, forget_programs

import keras_dbn as kd


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def first_to_reach(name, attempts, is_good):
    """Runs `attempts`, which are ordered by cost, until one is good enough. Only that attempt's time counts."""
    for setting, attempt in attempts.items():
        forget_programs()
        quality, seconds = attempt()
        print(f"  {name}, {setting}: {quality:.2f} in {seconds:.1f} s", flush=True)
        if is_good(quality):
            break
    return {"contender": name, "setting": setting, "quality": quality, "seconds": seconds, "reached": is_good(quality)}


def run(race, options):
    """`race` gives each contender's attempts, and the test of quality."""
    attempts, is_good = race(options)
    results = [first_to_reach(name, attempts[name], is_good) for name in ([OURS] if options.no_peers else attempts)]
    for peer in results[1:]:
        print(f"  {peer['seconds'] / results[0]['seconds']:.1f}x sooner than {peer['contender']}")
    if unreached := [side["contender"] for side in results if not side["reached"]]:
        print(f"  never reached by {unreached}")
    return results


def likelihood(options):
    """To -101 nats on binarized MNIST. scikit-learn runs at batch 100, far better for it than its default of 10."""
    data = kd.datasets.load(options.binarized_mnist)
    x = data.x_train.reshape(len(data.x_train), -1)

    def score(rbm):
        return kd.likelihood.log_likelihood(rbm, data.x_test, steps=5000, num_chains=50, verbose=0).value

    def ours(epochs):
        rbm = kd.RBMLayer(500, seed=0)
        seconds = timed(rbm.fit, x, epochs=epochs, verbose=0)[1]
        return score(rbm), seconds

    def theirs(epochs, rate):
        fitted, seconds = timed(peers.sklearn_rbm, x, 500, learning_rate=rate, n_iter=epochs, random_state=0)
        rbm = kd.RBMLayer(500)
        rbm.build(x.shape)
        rbm.set_weights([fitted.components_.T, fitted.intercept_visible_, fitted.intercept_hidden_])
        return score(rbm), seconds

    settings = [(15, 0.05), (20, 0.02), (30, 0.02), (45, 0.02), (70, 0.02)]
    attempts = {
        OURS: {f"{n} epochs": partial(ours, n) for n in (2, 3, 4, 5, 7, 10)},
        "scikit-learn": {f"{n} epochs, rate {rate}": partial(theirs, n, rate) for n, rate in settings},
    }
    return attempts, lambda nats: nats > -101


def reconstruction(options):
    """To test error 3.00 with 784-1000-500-250-30. Both sides have untied kernels."""
    data = kd.datasets.load(options.mnist)
    x, x_test = (part.reshape(len(part), -1) for part in (data.x_train, data.x_test))
    widths = [1000, 500, 250, 30]

    def ours(epochs):
        model, pretraining = timed(kd.greedy_pretrain, widths, x, 1, tied=False, seed=0, verbose=0)
        seconds = timed(model.fit, x, epochs=epochs, verbose=0)[1]
        return float(model.reconstruction_error(x_test).mean()), pretraining + seconds

    def theirs(epochs):
        keras.utils.set_random_seed(0)
        steps = epochs * len(x) // 100
        rate = keras.optimizers.schedules.CosineDecay(0.0, 0.95 * steps, warmup_target=0.001, warmup_steps=0.05 * steps)
        optimizer = keras.optimizers.AdamW(rate, weight_decay=0.03, beta_2=0.99, epsilon=1e-9)
        model = peers.keras_autoencoder(x.shape[1], widths, "relu", optimizer)
        seconds = timed(model.fit, x, x, batch_size=100, epochs=epochs, verbose=0)[1]
        rebuilt = 1 / (1 + np.exp(-model.predict(x_test, batch_size=1000, verbose=0).clip(-30)))
        return float(np.square(rebuilt - x_test).sum(axis=1).mean()), seconds

    attempts = {
        OURS: {f"{n} epochs": partial(ours, n) for n in (6, 8, 10, 13, 17)},
        "Keras, ReLU": {f"{n} epochs": partial(theirs, n) for n in (15, 30, 45)},
    }
    return attempts, lambda error: error < 3


def visualizer(options):
    """To 99.5% of the best mean activation found, for all 1000 third-layer units and 9 restarts of a dense model."""
    x = kd.datasets.load(options.mnist).x_train.reshape(-1, 784)[:20_000]
    rbms = kd.greedy_pretrain([500, 500, 1000], x, 2, seed=0, verbose=0).pretraining.layers
    dense = [keras.layers.Dense(500, "sigmoid"), keras.layers.Dense(500, "sigmoid"), keras.layers.Dense(1000)]
    inputs = keras.Input((784,))
    model = keras.Model(inputs, dense[2](dense[1](dense[0](inputs))))
    for layer, rbm in zip(dense, rbms, strict=True):
        layer.set_weights(rbm.get_weights()[::2])
    units, norm = np.repeat(np.arange(1000), 9), float(np.linalg.norm(x, axis=1).mean())

    def activation(optima, seconds):
        values = model.predict(optima.reshape(len(units), -1), 1000, verbose=0)[np.arange(len(units)), units]
        return float(values.reshape(1000, 9).max(axis=1).mean()), seconds

    def ours(steps):
        return activation(*timed(kd.FeatureVisualizer(model).maximize, 2, None, 9, "all", norm=norm, steps=steps))

    def theirs(steps, rate):
        return activation(*timed(peers.tf_keras_vis_ascent, model, units, norm, steps, rate))

    theirs(1, 0.1)  # imports it, as the next line warms up the compiler
    target = 0.995 * ours(100)[0]
    budgets = [5, 10, 15, 20, 30, 60]
    attempts = {
        OURS: {f"{n} steps": partial(ours, n) for n in budgets},
        "tf-keras-vis": {f"{n} steps, rate {r}": partial(theirs, n, r) for n in budgets for r in (0.3, 1.0, 3.0)},
    }
    return attempts, lambda value: value >= target


RACES = {f"race_{race.__name__}": race for race in (likelihood, reconstruction, visualizer)}
