"""A protein family with default settings, beside the rbms library. Takes an alignment and its contacts as .npy."""

import argparse
import time
import types

import numpy as np
import pandas as pd

import keras_dbn as kd
from keras_dbn.plots.sequences import site_statistics

UNITS = 100


def pair_agreement(one, other):
    return np.corrcoef(*(site_statistics(frame, one)[1] for frame in (one, other)))[0, 1]


def true_contacts(strengths, contacts, count=25):
    pairs = np.triu_indices(len(contacts), 5)
    return contacts[pairs][np.argsort(-strengths[pairs])[:count]].mean()


def codes(frame):
    return np.column_stack([frame[site].cat.codes for site in frame]).astype("float32")


def rbms_curve(train, judged, rate, checks, seed):
    """After each number of updates in `checks`: seconds of training, and the likelihood of each frame in `judged`."""
    import torch
    from rbms.partition_function.ais import compute_partition_function_ais
    from rbms.potts_bernoulli.classes import PBRBM
    from rbms.training.pcd import fit_batch_pcd

    torch.manual_seed(seed)
    data, weights, spent, done = torch.from_numpy(codes(train)), torch.ones(100), 0.0, 0
    model = PBRBM.init_parameters(UNITS, types.SimpleNamespace(data=data), "cpu", torch.float32)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer, chains = torch.optim.SGD(model.parameters(), lr=rate, maximize=True), model.init_chains(100)
    with torch.no_grad():
        for updates in checks:
            start = time.perf_counter()
            for _ in range(updates - done):
                chains, _ = fit_batch_pcd((data[torch.randint(len(data), (100,))], weights), chains, model, 1, 1.0)
                optimizer.step()
            spent, done = spent + time.perf_counter() - start, updates
            log_z = compute_partition_function_ais(50, 2000, model)
            energies = (model.compute_energy_visibles(torch.from_numpy(codes(frame))).mean() for frame in judged)
            yield spent, *(-float(energy) - log_z for energy in energies)


def split(family, seed):
    family = family.drop_duplicates().dropna().sample(frac=1, random_state=seed)
    tenth = len(family) // 10
    return family[3 * tenth :], family[:tenth], family[tenth : 3 * tenth]


def quality(family, contacts, seed):
    train, _, test = split(family, seed)
    rbm, start = kd.RBMLayer(UNITS, seed=seed), time.perf_counter()
    rbm.fit(train, epochs="auto", verbose=0)
    return {
        "seconds": time.perf_counter() - start,
        "likelihood": kd.likelihood.log_likelihood(rbm, test).value,
        "samples' pairs": pair_agreement(train, rbm.sample(len(test))),
        "held-out pairs": pair_agreement(train, test),
        "contacts": true_contacts(rbm.couplings(), contacts),
    }


def race(family, seed):
    train, validation, test = split(family, seed)
    curves = {rate: list(rbms_curve(train, (validation, test), rate, (2000, 6000), seed)) for rate in (0.1, 0.3, 1.0)}
    print("rbms, by rate:", curves)
    points = [point for curve in curves.values() for point in curve]
    seconds, _, target = max(points, key=lambda point: np.nan_to_num(point[1], nan=-np.inf))
    for epochs in (2, 4, 8, 16, 32, 64):
        rbm, start = kd.RBMLayer(UNITS, seed=seed), time.perf_counter()
        kd.training.sharing.forget()
        rbm.fit(train, epochs=epochs, verbose=0)
        ours, found = time.perf_counter() - start, kd.likelihood.log_likelihood(rbm, test).value
        if found >= target:
            break
    return {"rbms likelihood": target, "rbms seconds": seconds, "our likelihood": found, "our seconds": ours}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alignment")
    parser.add_argument("contacts")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    family = kd.datasets.read_fasta(options.alignment)
    print(pd.DataFrame([quality(family, np.load(options.contacts), seed) for seed in options.seeds]), flush=True)
    print(pd.DataFrame([race(family, options.seeds[0])]))
