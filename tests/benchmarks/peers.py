"""Other libraries, each doing a case's work in its fastest supported way. PyTorch peers use a GPU if there is one."""

import itertools
import logging

import keras
import numpy as np

RATE = 0.01


def _torch():
    import torch

    return torch, "cuda" if torch.cuda.is_available() else "cpu"


def sklearn_rbm(x, hidden, **options):
    from sklearn.neural_network import BernoulliRBM

    return BernoulliRBM(hidden, **({"learning_rate": RATE, "n_iter": 1, "batch_size": 100} | options)).fit(x)


def sklearn_fit(x, hidden, batch, epochs):
    return lambda: sklearn_rbm(x, hidden, batch_size=batch, n_iter=epochs)


def sklearn_gibbs(v, hidden, steps):
    rbm = sklearn_rbm(v, hidden)

    def run():
        state = v
        for _ in range(steps):
            state = rbm.gibbs(state)

    return run


def _learnergy_data(x):
    torch, _ = _torch()
    logging.disable(logging.INFO)
    return torch.utils.data.TensorDataset(torch.from_numpy(x), torch.zeros(len(x)))


def learnergy_fit(x, hidden, batch, epochs, k=1, gaussian=False):
    from learnergy.models.bernoulli import RBM
    from learnergy.models.gaussian import GaussianRBM

    data, options = _learnergy_data(x), {"learning_rate": RATE / 10, "use_gpu": _torch()[1] == "cuda"}
    rbm = (GaussianRBM if gaussian else RBM)(x.shape[1], hidden, k, **options)
    return lambda: rbm.fit(data, batch, epochs)


def learnergy_stack(x, widths, batch, epochs):
    from learnergy.models.deep import DBN

    data, each = _learnergy_data(x), len(widths)
    settings = [(value,) * each for value in (1, RATE, 0.0, 0.0, 1.0)]

    def run():
        DBN(("bernoulli",) * each, x.shape[1], tuple(widths), *settings, _torch()[1] == "cuda").fit(
            data, batch, (epochs,) * each
        )

    return run


def learnergy_convolution(images, filters, size, batch, epochs):
    from learnergy.models.bernoulli import ConvRBM

    options = {"learning_rate": RATE / 1000, "use_gpu": _torch()[1] == "cuda"}
    rbm = ConvRBM(images.shape[1:3], (size, size), filters, images.shape[3], **options)
    data = _learnergy_data(np.ascontiguousarray(images.transpose(0, 3, 1, 2)))
    return lambda: rbm.fit(data, batch, epochs)


def torch_deep_machine(x, widths, batch, epochs, mean_field_steps, k):
    """No library with a jointly trained deep machine is on PyPI, so this is the 2009 update, written plainly."""
    torch, device = _torch()
    data, sizes = torch.from_numpy(x).to(device), [x.shape[1], *widths]
    w1, w2 = (0.01 * torch.randn(*shape, device=device) for shape in itertools.pairwise(sizes))
    a, b, c = (torch.zeros(size, device=device) for size in sizes)

    def draw(field):
        return (torch.rand_like(field) < field.sigmoid()).float()

    def run():
        s1 = torch.zeros(batch, widths[0], device=device)
        for _ in range(epochs):
            for rows in torch.randperm(len(data), device=device).split(batch):
                v = data[rows]
                below = torch.addmm(b, v, w1)
                h1 = below.sigmoid()
                for _ in range(mean_field_steps):
                    h2 = torch.addmm(c, h1, w2).sigmoid()
                    h1 = torch.addmm(below, h2, w2.T).sigmoid()
                for _ in range(k):
                    s0, s2 = draw(torch.addmm(a, s1, w1.T)), draw(torch.addmm(c, s1, w2))
                    s1 = draw(torch.addmm(b, s0, w1).addmm_(s2, w2.T))
                w1.addmm_(v.T, h1, alpha=RATE / batch).addmm_(s0.T, s1, alpha=-RATE / batch)
                w2.addmm_(h1.T, h2, alpha=RATE / batch).addmm_(s1.T, s2, alpha=-RATE / batch)
                for bias, seen, drawn in [(a, v, s0), (b, h1, s1), (c, h2, s2)]:
                    bias.add_((seen - drawn).mean(0), alpha=RATE)
        return a.cpu()

    return run


def _rbms_model(visible, hidden):
    from rbms.bernoulli_bernoulli.classes import BBRBM

    torch, device = _torch()
    return BBRBM(0.01 * torch.randn(visible, hidden), torch.zeros(visible), torch.zeros(hidden), device=device)


def rbms_fit(x, hidden, batch, epochs, k=1, persistent=True):
    """The library's own update, without the file that its `train` writes at every step."""
    from rbms.training.pcd import fit_batch_pcd

    torch, device = _torch()
    model, data, weights = (
        _rbms_model(x.shape[1], hidden),
        torch.from_numpy(x).to(device),
        torch.ones(batch, device=device),
    )
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, maximize=True)

    @torch.no_grad()
    def run():
        chains = model.init_chains(batch)
        for _ in range(epochs):
            for rows in torch.randperm(len(data), device=device).split(batch):
                if not persistent:
                    chains = model.init_chains(batch, start_v=data[rows])
                chains, _ = fit_batch_pcd((data[rows], weights), chains, model, k, 1.0, centered=False)
                optimizer.step()
        return model.vbias.cpu()

    return run


def rbms_gibbs(v, hidden, steps):
    model = _rbms_model(v.shape[1], hidden)
    return lambda: model.sample_state(chains=model.init_chains(len(v)), n_steps=steps)["visible"].cpu()


def rbms_ais(visible, hidden, chains, steps):
    from rbms.partition_function.ais import compute_partition_function_ais

    model = _rbms_model(visible, hidden)
    return lambda: compute_partition_function_ais(chains, steps, model)


def keras_autoencoder(visible, widths, activation="relu", optimizer="adam", noise=0.0):
    """Stock layers, many steps to a call, and XLA where Keras chooses it."""
    *hidden, code = widths
    layers = [keras.layers.Dense(width, activation) for width in hidden]
    layers += [keras.layers.Dense(code, None if hidden else activation)]
    layers += [keras.layers.Dense(width, activation) for width in reversed(hidden)]
    masking = [keras.layers.Dropout(noise)] if noise else []
    model = keras.Sequential([keras.Input((visible,)), *masking, *layers, keras.layers.Dense(visible)])
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), steps_per_execution=20)
    return model


def keras_fit(x, widths, batch, epochs, noise=0.0, dtype="float32"):
    keras.config.set_dtype_policy(dtype)
    model = keras_autoencoder(x.shape[1], widths, noise=noise)
    keras.config.set_dtype_policy("float32")
    return lambda: model.fit(x, x, batch_size=batch, epochs=epochs, verbose=0)


def keras_convolutional_fit(images, filters, widths, batch, epochs):
    """The mirror-image ReLU autoencoder, with 4x4 kernels at stride 2."""
    layers, side = keras.layers, images.shape[1] // 2 ** len(filters)
    encoder = [*(layers.Conv2D(count, 4, 2, "same", activation="relu") for count in filters), layers.Flatten()]
    dense = [*widths, *widths[-2::-1], side * side * filters[-1]]
    middle = [layers.Dense(width, None if index == len(widths) - 1 else "relu") for index, width in enumerate(dense)]
    decoder = [layers.Conv2DTranspose(count, 4, 2, "same", activation="relu") for count in filters[-2::-1]]
    decoder = [layers.Reshape((side, side, -1)), *decoder, layers.Conv2DTranspose(images.shape[3], 4, 2, "same")]
    model = keras.Sequential([keras.Input(images.shape[1:]), *encoder, *middle, *decoder])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), steps_per_execution=20)
    return lambda: model.fit(images, images, batch_size=batch, epochs=epochs, verbose=0)


def tf_keras_vis_ascent(model, units, norm, steps, rate):
    """Inputs of length `norm` for each of `units`, with the image priors switched off.

    Normalised gradient steps, because adaptive optimizers settle far from the optimum on a sphere.
    """
    import tensorflow as tf
    from tf_keras_vis.activation_maximization import ActivationMaximization

    def project(x):
        return norm * tf.math.l2_normalize(x, axis=1)

    start = np.random.default_rng(0).random((len(units), model.input_shape[1]), "float32")
    optima = ActivationMaximization(model, clone=False)(
        lambda output: tf.gather(output, units, batch_dims=1),
        seed_input=start,
        input_range=(None, None),
        input_modifiers=[project],
        regularizers=[],
        steps=steps,
        optimizer=keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(rate, steps)),
        gradient_modifier=project,
    )
    return project(optima).numpy()
