"""Every public model, and every hot loop. The contract suite and the GPU checks run whatever is listed here."""

import keras
import numpy as np
import scipy.sparse

import keras_dbn as kd
from keras_dbn.units.bins import Bins

BITS = (np.random.default_rng(0).random((3, 12)) < 0.5)[np.arange(60) % 3] ^ (
    np.random.default_rng(1).random((60, 12)) < 0.05
)
BITS = BITS.astype("float32").reshape(60, 3, 4)
REALS = (BITS * 3 + np.random.default_rng(2).normal(5, 0.5, BITS.shape)).astype("float32")
COLOURS = np.stack([REALS, REALS[:, ::-1], -REALS], axis=-1)
CLASSES = np.eye(4, dtype="float32")[np.random.default_rng(3).integers(4, size=(60, 3))]
CODES = np.column_stack([BITS[:, 0, :2].sum(axis=1), REALS[:, 0, 0], BITS[:, 1, 0]])
TABLE = kd.units.Table(
    (
        Bins.of_classes(CODES[:, 0], np.ones(60), 3, "category"),
        Bins.of_numbers(CODES[:, 1].astype(float), np.ones(60)),
        Bins.of_classes(CODES[:, 2], np.ones(60), 2, "ordered"),
    )
)

# A function that makes the model, and its data.
MODELS = {
    "rbm": (lambda: kd.RBMLayer(4, sparsity=0.2, kernel_regularizer="l2", seed=0), BITS),
    "pixel rbm": (lambda: kd.RBMLayer(4, kd.units.Rescaled(), sampler="pcd", seed=0), 255 * BITS),
    "gaussian rbm": (lambda: kd.RBMLayer(4, "gaussian", "spin", corruption="gaussian", seed=0), REALS),
    "tempered rbm": (
        lambda: kd.RBMLayer(4, kd.units.Categorical(4), sampler=kd.samplers.ParallelTempering(2, 4, 3), seed=0),
        CLASSES,
    ),
    "table rbm": (lambda: kd.RBMLayer(4, TABLE, sampler=kd.samplers.Masked(2), seed=0), CODES),
    "counts autoencoder": (lambda: kd.UnrolledAutoencoder([5, 2], visible="counts", seed=0), 2 * BITS),
    "ratings rbm": (lambda: kd.RBMLayer(4, "ratings", seed=0), REALS),
    "denoising": (lambda: kd.DenoisingDense(4, kd.corruption.SaltAndPepper(0.2, exact=True), "tanh", seed=0), BITS),
    "tied autoencoder": (lambda: kd.UnrolledAutoencoder([5, 2], seed=0), BITS),
    "untied autoencoder": (lambda: kd.UnrolledAutoencoder([5, 2], tied=False, seed=0), REALS),
    "convolutional rbm": (lambda: kd.ConvRBMLayer(2, 3, 2, sampler="pcd", seed=0), BITS),
    "convolutional denoising": (lambda: kd.DenoisingConv2D(2, 2, padding="valid", seed=0), COLOURS),
    "convolutional autoencoder": (
        lambda: kd.UnrolledAutoencoder([kd.DenoisingConv2D(2, 3, 2, activation="relu"), 2], tied=False, seed=0),
        COLOURS,
    ),
    "deep machine": (lambda: kd.DeepBoltzmannMachine([5, 4], sampler="pcd", mean_field_steps=2, seed=0), BITS),
    "belief network": (lambda: kd.DeepBeliefNetwork([kd.RBMLayer(5, seed=0), kd.RBMLayer(4, seed=1)]), BITS),
}


def train(model, x, epochs=1, **options):
    options = {"epochs": epochs, "batch_size": 16, "verbose": 0} | options
    if isinstance(model, kd.DeepBeliefNetwork):
        kd.greedy_pretrain(model.rbms, x, **options)
    else:
        model.fit(x, **options)
    return model


def hot_loops(name):
    """Trains a model and runs everything that it offers. Returns the model, and the results by name."""
    make, x = MODELS[name]
    model = train(make(), x, validation_data=x[:16])
    visualizer = kd.FeatureVisualizer(model, x)
    results = {
        "weights": np.concatenate([weight.ravel() for weight in model.get_weights()]),
        "reconstruct": model.reconstruct(x),
        "anomalies": model.anomaly_score(x),
        "maximize": visualizer.maximize(0, restarts=1, steps=40),
    }
    if not model.input_units.generates:
        results["stored"] = model.encode(scipy.sparse.csr_array(x.reshape(len(x), -1)))
        results["gaps"] = model.fit(x, observed=np.arange(4) > 0, verbose=0).history["loss"]
        return model, results
    if hasattr(model, "sample"):
        results["sample"] = model.sample(8, 40, mean=name != "table rbm")
        results["unit on"] = visualizer.sample(-1, 0, 8, "mean", steps=5)
        results["likelihood"] = kd.likelihood.log_likelihood(model, x, "ais", steps=40, num_chains=8, verbose=0).value
    if hasattr(model, "impute"):
        observed = np.arange(3).reshape(-1, *[1] * (x.ndim - 2)) > 0
        results["impute"] = model.impute(x[:2], observed, steps=5)
        results["draws"] = model.impute(x[:2], observed, num_samples=2, steps=5).shape
        results["exact"] = kd.likelihood.exact_log_partition(model)
        results["gaps"] = model.fit(x, observed=observed, verbose=0).history["loss"]
        if isinstance(model, kd.RBMLayer) and model.visible.group_states() is not None:
            results["pseudo"] = [kd.likelihood.pseudo_likelihood(model, x, exact=exact) for exact in (True, False)]
    return model, results


def public_model_classes():
    return {kind for kind in map(vars(kd).get, kd.__all__) if isinstance(kind, type) and issubclass(kind, keras.Model)}
