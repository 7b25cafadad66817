"""Jobs for `test_gpu` that need a process of their own."""

import sys

import numpy as np


def two_devices():
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf


def main_job(out):
    """CPU:1 plays the GPU. As with a real one, a variable of a type that it has no kernel for stays behind."""
    tf = two_devices()
    import gpu_audit

    from keras_dbn import cli

    made = []

    def place(create, **options):
        dtype = tf.as_dtype(options["dtype"] or options["initial_value"].dtype)
        with tf.device("CPU:1" if gpu_audit.can_live_on_gpu(dtype) else "CPU:0"):
            made.append(create(**options))
        return made[-1]

    with tf.device("CPU:1"), tf.variable_creator_scope(place):
        assert cli.main(["--out", out, "--layers", "8", "2", "--epochs", "1", "--pretrain-epochs", "1"]) == 0
    assert {variable.device[-5:] for variable in made} == {"CPU:1"}


def replicas():
    tf = two_devices()
    import keras_dbn as kd

    rows, batch, width = 500, 20, 37
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        rbm = kd.RBMLayer(2, "bernoulli")
    kind, graphs = type(tf.function(lambda: None)), []
    trace = kind.get_concrete_function
    kind.get_concrete_function = lambda *args: graphs.append(trace(*args)) or graphs[-1]
    rbm.fit(np.ones((rows, width)), batch_size=batch, verbose=0)
    tables = [x for graph in graphs for x in graph.inputs if x.shape.rank == 2 and x.shape[1] == width]
    users = sorted((x.shape[0], *{op.device[-5:] for op in x.consumers()}) for x in tables)
    assert users == [(batch // 2, "CPU:0"), (batch // 2, "CPU:1")], users


globals()[sys.argv[1]](*sys.argv[2:])
