"""Trains on one device and on two, and checks that the results agree. `test_distribution` runs it."""

import contextlib
import sys

import keras
import numpy as np

route = sys.argv[1]
if route == "data_parallel":
    scope = keras.distribution.DataParallel().scope
else:
    import tensorflow as tf

    if route == "mirrored":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
    else:
        scope = tf.distribute.MultiWorkerMirroredStrategy().scope

import keras_dbn as kd  # noqa: E402  (devices must be set up first)
from keras_dbn.backend import backend  # noqa: E402

# The batch of 15 does not divide evenly, and the last one leaves a replica empty.
x = (np.random.default_rng(0).random((46, 10)) < 0.4).astype("float32")


splits = []


class Watched(kd.RBMLayer):
    """Notes how many ways each batch is really split."""

    def train_step(self, data):
        if route == "data_parallel":
            import jax

            shape = data.x.shape
            jax.debug.inspect_array_sharding(
                data.x, callback=lambda s: splits.append(shape[0] // s.shard_shape(shape)[0])
            )
        else:
            splits.append(tf.distribute.get_replica_context().num_replicas_in_sync)
        return super().train_step(data)


def train(scope):
    with scope():
        rbm = Watched(6, sampler=kd.samplers.PCD(2, 8), kernel_regularizer="l2", sparsity=0.3, seed=0)
        layers = [rbm, kd.DenoisingDense(3, seed=1)]
        model = kd.greedy_pretrain(layers, x, 2, batch_size=15, validation_data=x[:7], seed=0, verbose=0)
    loss = model.fit(x, batch_size=15, verbose=0).history["loss"]
    chains = backend.to_numpy(rbm.trainer.state.carried["chains"])
    results = [*model.get_weights(), chains, loss, model.pretraining.histories[rbm.name]["val_loss"], model.predict(x)]
    return splits[-1], chains, [*results, rbm.sample(3, 2)]


one_device, _, alone = train(contextlib.nullcontext)
devices, chains, together = train(scope)
assert (one_device, devices) == (1, 2)
assert not np.array_equal(chains[:4], chains[4:])
for one, two in zip(alone, together, strict=True):
    np.testing.assert_allclose(one, two, atol=2e-4)
