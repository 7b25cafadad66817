"""The comparison behind `RBMLayer`'s defaults: exact validation log-likelihood of 16 hidden units after 10 epochs."""

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import keras_dbn as kd

# The optimizers come from functions, since layers cannot share an optimizer.
VARIANTS = {
    "Defaults": ({}, lambda: "auto"),
    "Not centered": ({"centered": False}, lambda: "auto"),
    "CD-1": ({"sampler": "cd"}, lambda: "auto"),
    "Tempering": ({"sampler": "pt"}, lambda: "auto"),
    "SGD, rate 0.05": ({}, lambda: keras.optimizers.SGD(0.05)),
    "Adam, rate 0.001": ({}, lambda: "adam"),
}


def measure(options):
    digits, mnist = (kd.datasets.load(source).x_train for source in ("digits", options.mnist))
    data = {
        "8x8 digits": (digits.round(), "bernoulli"),
        "MNIST, 10,000 rows": (mnist[:10_000].round(), "bernoulli"),
        "8x8 digits as spins": (2 * digits.round() - 1, "spin"),
        "Breast cancer table": (load_breast_cancer().data, "gaussian"),
    }
    print(f"| | {' | '.join(data)} |\n" + "|---" * (len(data) + 1) + "|")
    results = {}
    for name, (settings, optimizer) in VARIANTS.items():
        results[name] = []
        for x, visible in data.values():
            train, held_out = train_test_split(x, test_size=0.2, random_state=0)
            rbm = kd.RBMLayer(16, visible, seed=0, **settings)
            rbm.compile(optimizer())
            rbm.fit(train, epochs=10, verbose=0)
            results[name].append(kd.likelihood.log_likelihood(rbm, held_out, "exact").value)
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in results[name])} |", flush=True)
    return results
