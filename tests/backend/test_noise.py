import numpy as np
import pytest
import scipy.stats
from keras import ops
from support import everywhere

from keras_dbn import corruption
from keras_dbn.backend import to_numpy
from keras_dbn.backend.noise import Noise, make_key

pytestmark = everywhere


def noise(seed=0):
    return Noise(ops.convert_to_tensor(make_key(seed)))


@pytest.mark.parametrize("seed", range(3))
def test_draws_have_the_right_distribution(seed):
    like = ops.zeros((400, 500))
    assert scipy.stats.kstest(to_numpy(noise(seed).uniform(like)).ravel(), "uniform").pvalue > 1e-3
    assert scipy.stats.kstest(to_numpy(noise(seed).normal(like)).ravel(), "norm").pvalue > 1e-3


def test_draws_steps_seeds_and_neighbours_are_independent():
    like, source = ops.zeros((100_001,)), noise()
    draws = [source.uniform(like), source.uniform(like), noise(1).uniform(like)]
    draws += [noise().at(step).uniform(like) for step in range(4)] + [noise().at(0).at(0).uniform(like)]
    draws = [to_numpy(draw) for draw in draws]
    columns = [draw[1:] for draw in draws] + [draw[:-1] for draw in draws]
    assert np.abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 4.5 / np.sqrt(100_000)


def test_hash_matches_unsigned_arithmetic():
    offset, salt = make_key(0).astype("uint32")
    x = np.arange(50, dtype="uint32") + offset
    x = (x ^ x >> 17) * np.uint32(0xED5AD4BB) + np.uint32((int(salt) + 0x9E3779B9) % 2**32)
    x = (x ^ x >> 11) * np.uint32(0xAC4C1B51)
    x = (x ^ x >> 15) * np.uint32(0x31848BAB)
    np.testing.assert_array_equal(to_numpy(noise().integers((50,))).view("uint32"), x ^ x >> 14)


def test_masking_does_not_rescale():
    damaged = to_numpy(corruption.Masking(0.3)(ops.ones((200, 100)), noise(), (0, 1)))
    assert set(np.unique(damaged)) == {0, 1}
    assert damaged.mean() == pytest.approx(0.7, abs=0.015)


@pytest.mark.parametrize("rate", [0.0, 0.25, 0.9])
def test_exact_masking_hits_a_fixed_number_in_every_row(rate):
    damaged = to_numpy(corruption.Masking(rate, exact=True)(ops.ones((2000, 20)), noise(), (0, 1)))
    assert set((damaged == 0).sum(axis=1)) == {round(rate * 20)}
    np.testing.assert_allclose(damaged.mean(axis=0), 1 - rate, atol=0.04)


def test_salt_and_pepper_uses_both_extremes():
    damaged = to_numpy(corruption.SaltAndPepper(0.4)(ops.zeros((200, 100)), noise(), (-1, 1)))
    np.testing.assert_allclose([(damaged == value).mean() for value in (-1, 0, 1)], [0.2, 0.6, 0.2], atol=0.015)


def test_gaussian_corruption_has_the_stated_spread():
    damaged = to_numpy(corruption.Gaussian(0.3)(ops.ones((200, 100)), noise(), None))
    np.testing.assert_allclose([damaged.mean(), damaged.std()], [1, 0.3], atol=0.01)
