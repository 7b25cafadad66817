"""How probable a model finds data, in nats.

`log_likelihood(model, x)` picks a method. Real-valued data gets a density in its own units.
"""

import dataclasses
import itertools
import math
from typing import Any

import keras
import numpy as np
import scipy.special
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor, backend, compiled, noise
from keras_dbn.core import Machine, Network, in_chunks, inference
from keras_dbn.data import Rows, stats_of
from keras_dbn.models import DeepBeliefNetwork, Generative, Model, RBMLayer
from keras_dbn.sampling import ByColumns, annealing
from keras_dbn.units import Counts, Gaussian, Units

__all__ = ["Estimate", "ais", "exact_log_partition", "log_likelihood", "perplexity", "pseudo_likelihood"]

# Enumeration costs states × units on the other side. The first limit is about a minute on two cores.
_MOST_EXACT_TERMS = 2**34
_MOST_AUTOMATIC_TERMS = 2**28
_CHUNK_VALUES = 2**21
# Automatic annealing triples its length until the directions agree, or a run would take more operations than this.
_AGREEMENT_NATS, _FIRST_STEPS, _MOST_OPERATIONS, _MOST_STEPS = 0.5, 3000, 2**44, 250_000
_RELIABLE_NATS = 1.0
_UNRELIABLE = "The estimate is unreliable: after %d steps, its two directions lie %.1f nats apart. Raise `steps`."


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value with the interval from `low` to `high`.

    For AIS, `value` is `forward`, as in most papers, and the interval spans three standard errors around
    both `forward` and `reverse`. If it is wide, the model mixes poorly or needs more `steps`.
    """

    value: float
    low: float
    high: float
    method: str
    forward: float | None = None
    reverse: float | None = None
    reliable: bool = True
    """False if the two directions lie more than a nat apart. The truth may then be outside the interval."""

    def __str__(self) -> str:
        detail = "" if self.reverse is None else f" in [{self.low:.2f}, {self.high:.2f}], reverse {self.reverse:.2f}"
        return f"{self.value:.2f} nats ({self.method}){detail}" + ("" if self.reliable else "; unreliable")

    def _subtracted_from(self, total: float, method: str, ceiling: float) -> "Estimate":
        def rest(log_partition: float | None) -> Any:
            return None if log_partition is None else min(total - log_partition, ceiling)

        sides = {name: getattr(self, name) for name in ("value", "forward", "reverse")}
        sides |= {"low": self.high, "high": self.low}
        return dataclasses.replace(self, method=method, **{name: rest(value) for name, value in sides.items()})


def log_likelihood(
    model: Generative | DeepBeliefNetwork,
    x: Any,
    method: str = "auto",
    *,
    steps: int | str = "auto",
    num_chains: int = 100,
    seed: int | None = 0,
    verbose: int = 1,
) -> Estimate:
    """The mean log-probability of the rows `x`; for a deep model, a variational lower bound on it.

    Args:
        model: An RBM, a `DeepBeliefNetwork` or a `DeepBoltzmannMachine`.
        x: The data. With binary units, values between 0 and 1 give a score but not a probability.
        method: "exact", "ais", or "auto" for exact when that takes about a second.

    The other arguments are those of `ais`.
    """
    if method not in ("auto", "exact", "ais"):
        raise ValueError(f'`method` must be "auto", "exact" or "ais". Received: method={method!r}')
    members = list(model.rbms) if isinstance(model, DeepBeliefNetwork) else [model]
    top = [_machine(member) for member in members][-1]
    network, key = model.network, noise.make_key(noise.resolve_seed(seed))
    if isinstance(generator := members[0].trainer.generator(), ByColumns) and len(members) == 1 and method == "auto":
        return _in_random_order(generator, x, key)
    rows = inference.read(network, x, strict=True, whole=True)
    score = float(np.mean(annealing.log_weights(network, rows, key), dtype="float64"))
    if method == "exact" or (method == "auto" and _exact_terms(top) <= _MOST_AUTOMATIC_TERMS):
        log_partition = Estimate(value := exact_log_partition(members[-1]), value, value, "exact")
    else:
        log_partition = _ais(network, top, rows, steps, num_chains, key, verbose)
    ceiling = math.inf if network.levels[0].visible.group_states() is None else 0.0
    label = log_partition.method + " lower bound" * (len(network.levels) > 1)
    return log_partition._subtracted_from(score, label, ceiling)


def _in_random_order(generator: ByColumns, x: Any, key: np.ndarray) -> Estimate:
    if not (units := generator.network.levels[0].visible).bounds:
        raise ValueError(f"Masked prediction gives {units} units no likelihood. Use `evaluate`.")
    rows = inference.read(generator.network, x, strict=True)
    value = float(np.mean(generator.log_probabilities(rows, key), dtype="float64"))
    return Estimate(value, value, value, "column by column")


def _is_all_gaussian(machine: Machine) -> bool:
    return machine.visible == machine.hidden == Gaussian()


def _machine(rbm: Generative) -> Machine:
    """The model at full precision, if it defines a distribution."""
    if not isinstance(rbm, Generative):
        raise ValueError(f"Only Boltzmann machines have a likelihood. Received: {rbm!r}. Use `reconstruction_error`.")
    visible, hidden = rbm.network.levels[0].visible, rbm.network.levels[0].hidden
    if not hidden.has_energy:
        raise ValueError(f"{hidden} units define no likelihood. Use `reconstruction_error`.")
    if not visible.generates:
        raise ValueError(f"{visible} units define no likelihood of whole rows. For counts, use `perplexity`.")
    machine = rbm.trainer.generator().machine.at_full_precision()
    if _is_all_gaussian(machine) and (largest := np.linalg.norm(_matrix(machine), 2)) >= 1:
        raise ValueError(
            "With Gaussian units on both sides, the model can be normalised only while the kernel's largest "
            f"singular value is below 1, and it is {largest:.3g}. Train with a lower rate or a regularizer."
        )
    return machine


def _matrix(machine: Machine) -> np.ndarray:
    """The weight between each visible unit and each hidden one."""
    if math.prod(machine.widths) > _MOST_AUTOMATIC_TERMS:
        raise ValueError(f"Two Gaussian sides of {machine.widths} units are too many to normalise.")
    places = ops.arange(machine.widths[0], dtype=backend.index)
    return backend.to_numpy(machine.coupling.rows(machine.kernel, places)).astype("float64")


# Exact.


def _state_count(units: Units, width: int) -> float:
    states = units.group_states()
    return math.inf if states is None else float(len(states)) ** min(width // states.shape[1], 64)


def _exact_terms(machine: Machine) -> float:
    if _is_all_gaussian(machine):
        return 0
    visible, hidden = machine.widths
    return min(_state_count(machine.visible, visible) * hidden, _state_count(machine.hidden, hidden) * visible)


def exact_log_partition(rbm: Generative) -> float:
    """log Z, by enumerating the smaller side: up to 24 binary units against 784. Two Gaussian sides have a formula."""
    machine = _machine(rbm)
    visible, hidden = machine.widths
    if _exact_terms(machine) > _MOST_EXACT_TERMS:
        raise ValueError(f"A {visible}x{hidden} machine has too many states to enumerate. Estimate log Z with `ais`.")
    if _is_all_gaussian(machine):
        return _gaussian_log_partition(machine)
    if _state_count(machine.hidden, hidden) < _state_count(machine.visible, visible):
        machine = machine.swapped()
    width, other = machine.widths
    states, count = machine.visible.group_states(), int(_state_count(machine.visible, width))
    assert states is not None
    places = len(states) ** np.arange(width // states.shape[1])
    size, totals = max(1, _CHUNK_VALUES // max(width, other)), []
    for start in range(0, count, size):
        digits = np.arange(start, min(start + size, count))[:, None] // places % len(states)
        v = states.astype(rbm.variable_dtype)[digits].reshape(len(digits), width)
        totals.append(scipy.special.logsumexp(-backend.to_numpy(annealing.free_energy(machine, v)).astype("float64")))
    return float(scipy.special.logsumexp(totals))


def _gaussian_log_partition(machine: Machine) -> float:
    kernel = _matrix(machine)
    b, c = (backend.to_numpy(bias).astype("float64") for bias in (machine.visible_bias, machine.hidden_bias))
    precision, linear = np.eye(len(c)) - kernel.T @ kernel, c + b @ kernel
    quadratic = b @ b + linear @ np.linalg.solve(precision, linear)
    return float((len(b) + len(c)) * math.log(2 * math.pi) - np.linalg.slogdet(precision)[1] + quadratic) / 2


# Annealed importance sampling.


def ais(
    rbm: Generative, x: Any, *, steps: int | str = "auto", num_chains: int = 100, seed: int | None = 0, verbose: int = 1
) -> Estimate:
    """Estimates log Z by annealed importance sampling, forwards and in reverse.

    Forward AIS (Salakhutdinov and Murray 2008) anneals from independent units to the model, and tends to
    flatter it. Reverse AIS (Burda et al. 2015) anneals from data rows back, and tends to do the opposite.

    Args:
        rbm: An RBM or a deep Boltzmann machine.
        x: Typical rows. They give the base rates and the reverse chains' starting points.
        steps: Intermediate distributions in each direction. "auto" starts at 3000 and triples them until the two
            directions agree within half a nat, for at most 250,000 steps or 2⁴⁴ operations a run.
        num_chains: Runs in each direction.
        seed: Fixes the estimate. None gives a new one each time.
        verbose: 1 for a progress bar, 0 for none.
    """
    machine, rows = _machine(rbm), inference.read(rbm.network, x, strict=True, whole=True)
    key = noise.make_key(noise.resolve_seed(seed))
    return _ais(rbm.network, machine, rows, steps, num_chains, key, verbose)


def _ais(network: Network, machine: Machine, rows: Rows, steps: int | str, *how: Any) -> Estimate:
    """`ais` for the top `machine` of a network. `how` is the number of chains, the key and the verbosity."""
    (num_chains, key, verbose), calls = how, itertools.count()
    length = _FIRST_STEPS if steps == "auto" else settings.check_count("steps", steps)
    settings.check_count("num_chains", num_chains, 2)

    def states(x: np.ndarray) -> np.ndarray:
        return annealing.log_weights(network, Rows.from_array(x), noise.next_key(key, next(calls)), states=True)

    stats = stats_of(dataclasses.replace(rows, table=None).mapped(states, machine.widths[:1]))
    starts = np.random.default_rng(key.astype("uint32")).choice(stats.sample.x, num_chains)
    machine = machine._replace(base_bias=machine.visible.field_for(ops.convert_to_tensor(stats.mean, machine.dtype)))
    # Drawing a unit costs about as much as 200 operations of a product.
    step_cost = 2 * num_chains * (4 * machine.coupling.links + 200 * sum(machine.widths))
    while True:
        bar = keras.utils.Progbar(length, verbose=verbose)
        forward, reverse, low, high, doubt = annealing.log_partition(machine, starts, length, key, bar.update)
        if steps != "auto" or doubt <= _AGREEMENT_NATS or 3 * length > min(_MOST_STEPS, _MOST_OPERATIONS / step_cost):
            break
        length *= 3
    if doubt > _RELIABLE_NATS:
        settings.log.warning(_UNRELIABLE, length, doubt)
    return Estimate(forward, low, high, "AIS", forward, reverse, doubt <= _RELIABLE_NATS)


def perplexity(model: Model, x: Any, *, seed: int | None = 0) -> float:
    """For a model of word counts: its perplexity for a random half of each document's words, given the other half."""
    if not isinstance(model.input_units, Counts):
        raise ValueError(f'`perplexity` needs a model with `visible="counts"`. This one has {model.input_units} units.')
    rng, nats, words = np.random.default_rng(noise.resolve_seed(seed)), 0.0, 0.0
    for counts, _, _ in inference.read(model.network, x, strict=True, whole=True).chunks(256):
        stored, given = counts > 0, np.zeros_like(counts)
        given[stored] = rng.binomial(counts[stored].round().astype(int), 0.5)
        p = model.decode(model.encode(given)).reshape(counts.shape)
        rest = counts[stored].round() - given[stored]
        nats -= scipy.special.xlogy(rest, p[stored]).sum(dtype="float64")
        words += rest.sum(dtype="float64")
    if not words:
        raise ValueError("The documents have too few words to hold any out.")
    return math.exp(nats / words)


# Pseudo-likelihood.


def pseudo_likelihood(rbm: RBMLayer, x: Any, *, exact: bool = True, seed: int | None = 0) -> np.ndarray:
    """Σ_i log p(x_i | the other features), for each row. It needs no log Z, but discrete visible units.

    With `exact=False`, one random feature of each row stands for all, as in scikit-learn's `score_samples`.
    """
    machine = _machine(rbm)
    if not isinstance(rbm, RBMLayer):
        raise ValueError("Pseudo-likelihood needs a single hidden layer. Use `log_likelihood`.")
    if machine.visible.group_states() is None:
        raise ValueError(f"Pseudo-likelihood needs discrete visible units, not {rbm.visible}. Use `log_likelihood`.")
    key, calls = noise.make_key(noise.resolve_seed(seed)), itertools.count()
    rows, size = inference.read(rbm.network, x, whole=True), rbm.network.rows_at_once(1024)
    return in_chunks(lambda v: _pseudo_likelihood(machine, v, exact, np.int32(next(calls)), key), rows, size)


@compiled
def _pseudo_likelihood(machine: Machine, x: Tensor, exact: bool, call: Tensor, key: Tensor) -> Tensor:
    states = ops.convert_to_tensor(machine.visible.group_states(), machine.coupling.dtype)
    size, (x, outside) = states.shape[1], machine.visible.nearest_valid(x)
    v, penalty = machine.visible.standardize(x), ops.sum(outside, axis=1)
    groups, field = v.shape[1] // size, machine.hidden_field(v)
    normalizer = machine.hidden.log_normalizer(field)

    def log_conditional(group: Tensor) -> Tensor:
        columns = group[:, None] * size + ops.arange(size, dtype=backend.index)
        change = states - (own := ops.take_along_axis(v, columns, axis=1))[:, None]
        fields = field[:, None] + ops.einsum("nsk,nkh->nsh", change, machine.coupling.rows(machine.kernel, columns))
        gains = ops.sum(change * ops.take(machine.visible_bias, columns)[:, None], axis=-1)
        gains -= machine.visible.self_energy(states) - machine.visible.self_energy(own)[:, None]
        return -ops.logsumexp(gains + machine.hidden.log_normalizer(fields) - normalizer[:, None], axis=1)

    if not exact:
        chosen = ops.cast(Noise(key).at(call).uniform(normalizer) * groups, backend.index)
        return groups * log_conditional(ops.minimum(chosen, groups - 1)) - penalty
    first = ops.zeros(v.shape[:1], backend.index)
    return backend.loop(groups, lambda i, total: total + log_conditional(first + ops.cast(i, backend.index)), -penalty)
