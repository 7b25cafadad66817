"""Alike models share compiled programs. That must save the compiling, and change nothing else."""

import gc
import os
import weakref

import keras
import numpy as np
import pytest
from support import assert_same_weights, checked_on, only_on, people

import keras_dbn as kd
from keras_dbn.backend import ProgramCache
from keras_dbn.backend import programs as programs_module

pytestmark = [only_on("tensorflow", "jax")]


def trained(x, optimizer=None, metrics=None, change=lambda model: None, kind=kd.RBMLayer, **options):
    model = kind(5, **({"seed": 0} | options))
    model.build(x.shape)
    model.compile(optimizer() if optimizer else keras.optimizers.SGD(0.1), metrics=metrics)
    change(model)
    model.fit(x, batch_size=20, verbose=0)
    return model


@pytest.mark.slow
def test_an_alike_model_is_not_traced_and_uses_its_own_variables(bits, monkeypatch):
    first = trained(bits)
    before, codes = first.get_weights(), first.predict(bits)
    settings = {"optimizer": lambda: keras.optimizers.SGD(0.3), "seed": 1, "name": "other"}
    with monkeypatch.context() as patch:
        patch.setattr(kd.RBMLayer, "train_step", lambda *_: pytest.fail("traced again"))
        second = trained(bits, **settings)
        second_codes = second.predict(bits)
    assert_same_weights(first, before)
    np.testing.assert_array_equal(first.predict(bits), codes)

    monkeypatch.setattr(programs_module, "shared_programs", ProgramCache())
    alone = trained(bits, **settings)
    assert_same_weights(second, alone)
    np.testing.assert_array_equal(second_codes, alone.predict(bits))
    assert second.history.history == alone.history.history


class Doubled(kd.RBMLayer):
    def train_step(self, data):
        super().train_step(data)
        return super().train_step(data)


CHANGES = {
    "numpy flag": {"centered": np.False_},
    "sampler": {"sampler": kd.samplers.PCD(2)},
    "sparsity": {"sparsity": 0.3},
    "units": {"hidden": "spin"},
    "precision": {"dtype": "mixed_bfloat16"},
    "regularizer": {"kernel_regularizer": keras.regularizers.L2(0.5)},
    "subclass": {"kind": Doubled},
    "optimizer setting": {"optimizer": lambda: keras.optimizers.SGD(0.1, clipvalue=0.01)},
    "schedule": {"optimizer": lambda: keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 3))},
    "metric": {"metrics": ["free_energy"]},
    "frozen weight": {"change": lambda model: setattr(model.hidden_bias, "trainable", False)},
    "attribute set later": {"change": lambda model: setattr(model, "centered", False)},
}


@checked_on("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_differs_trains_as_it_would_alone(bits, change, monkeypatch):
    trained(bits)
    after_another = trained(bits, **CHANGES[change])
    with monkeypatch.context() as patch:
        patch.setattr(programs_module, "shared_programs", ProgramCache())
        alone = trained(bits, **CHANGES[change])
    assert_same_weights(after_another, alone)
    assert after_another.history.history == alone.history.history


@pytest.mark.slow
def test_a_change_after_fit_has_begun_stays_with_its_model(bits):
    def movement(freeze):
        model = kd.UnrolledAutoencoder([4, 3], seed=0)
        model.build(bits.shape)
        before = model.get_weights()[0]
        change = keras.callbacks.LambdaCallback(on_train_begin=lambda _: setattr(model.blocks[0], "trainable", False))
        model.fit(bits, callbacks=[change] if freeze else [], verbose=0)
        return np.abs(model.get_weights()[0] - before).max()

    assert [movement(freeze) > 0 for freeze in (True, False, False, True)] == [False, True, True, False]


def test_another_models_optimizer_is_refused(bits):
    optimizer = keras.optimizers.Adam()
    trained(bits, lambda: optimizer)
    with pytest.raises(ValueError, match="Unknown variable"):
        trained(bits, lambda: optimizer)


def test_sharing_outlives_the_first_model_and_does_not_hold_it(bits):
    first = trained(bits, sparsity=0.123)
    expected, reference = first.get_weights(), weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None
    assert_same_weights(trained(bits, sparsity=0.123), expected)


@only_on("tensorflow")
def test_a_strategy_with_one_device_gives_the_same_model(bits):
    import tensorflow as tf

    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        mirrored = trained(bits)
    assert_same_weights(mirrored, trained(bits), 1e-5)


@pytest.mark.slow
def test_new_tables_row_counts_sample_sizes_and_reloads_compile_nothing(bits, programs, tmp_path):
    def work(number):
        frame = people(150 + 37 * number).sample(frac=0.9, random_state=number)
        table, rbm, rows = kd.RBMLayer(4), kd.RBMLayer(5), np.resize(bits, (65 + 29 * number, 12))
        table.fit(frame, validation_data=frame[: 9 + number], verbose=0)
        table.impute(frame[:70]), table.sample(70 + number)
        rbm.fit(rows, verbose=0), rbm.train_on_batch(rows), rbm.sample(1 + 40 * number, 3)
        rbm.save(tmp_path / "rbm.keras")
        loaded = keras.saving.load_model(tmp_path / "rbm.keras")
        loaded.fit(rows, verbose=0), loaded.predict(rows)

    work(0)
    compiled = len(programs)
    for number in range(1, 5):
        work(number)
    assert len(programs) == compiled


@pytest.mark.slow
@checked_on("tensorflow")
def test_a_process_at_its_limit_of_mappings_goes_on_with_the_same_results(bits, monkeypatch, programs, use_up_mappings):
    def results():
        monkeypatch.setattr(programs_module, "shared_programs", ProgramCache())
        rbm = trained(bits)
        return [*rbm.get_weights(), rbm.predict(bits), rbm.sample(16, 3, sampler="pcd", mean=True)]

    usual, freed, free = results(), [], programs_module.backend.free_programs
    use_up_mappings()
    monkeypatch.setattr(programs_module.backend, "free_programs", lambda: freed.append(free()) or freed[-1])
    assert_same_weights(results(), usual, 1e-5)
    assert len(freed) >= 3 or not os.path.exists("/proc/self/maps")


def test_a_cache_lets_go_of_its_oldest_programs(programs):
    cache, variables = ProgramCache(most_kept_values=10), [[keras.Variable(np.full(8, n, "float32"))] for n in range(3)]
    for key in (0, 1, 2, 2, 0):
        assert float(cache.run(key, lambda key=key: keras.ops.sum(variables[key][0]), (), variables[key])) == 8 * key
    assert len(programs) == 4
