"""What would break on a GPU, found without one. `conftest.py` also audits every program that any test traces."""

import json
from pathlib import Path

import gpu_audit
import numpy as np
import pytest
from catalogue import MODELS, hot_loops
from support import BACKEND, TESTS, checked_on, make_rbm, only_on, run_python

from keras_dbn.backend import backend
from keras_dbn.backend.programs import compiled

HERE = Path(__file__).parent
pytestmark = [only_on("tensorflow", "jax")]


# JAX lowers whole programs, which it cannot do more cheaply than compile them.
ON_JAX = ("tempered rbm",)


@pytest.mark.slow
@pytest.mark.usefixtures("accelerator")
@pytest.mark.parametrize(
    "name", [pytest.param(one, marks=[checked_on("tensorflow")] * (one not in ON_JAX)) for one in MODELS]
)
def test_every_hot_loop_can_stay_on_the_device(name, programs, use_up_mappings):
    """TensorFlow's graphs are judged before XLA sees them, so they are run without it."""
    if BACKEND == "tensorflow":
        use_up_mappings()
    results = hot_loops(name)[1]
    assert len(programs) >= len(results)
    assert all(np.isfinite(result).all() for result in results.values())


@pytest.mark.slow
@only_on("tensorflow")
def test_the_main_job_runs_where_a_second_device_plays_the_gpu(tmp_path):
    run_python(HERE / "gpu_worker.py", "main_job", tmp_path)


@pytest.mark.slow
@only_on("tensorflow")
def test_each_replica_is_sent_only_its_own_rows():
    run_python(HERE / "gpu_worker.py", "replicas")


@pytest.mark.slow
@pytest.mark.usefixtures("accelerator")
def test_sampling_compiles_once_for_any_number_of_steps(programs):
    rbm = make_rbm(17, 3)  # a shape that no other test has
    rbm.sample(4, 5)
    compiled = len(programs)
    for steps in (6, 70, 200):
        rbm.sample(4, steps)
    assert len(programs) == compiled > 0


@pytest.mark.usefixtures("accelerator")
def test_an_accelerators_loop_takes_each_turn_once_and_in_order():
    digits = compiled(lambda count: backend.loop(count, lambda i, total: (3 * total + i) % 1009, 0))
    for count in (0, 1, 31, 32, 33, 100):
        assert int(digits(backend.trip_count(count))) == sum(i * 3 ** (count - 1 - i) for i in range(count)) % 1009


@only_on("tensorflow")
def test_the_audit_sees_each_kind_of_fault():
    import tensorflow as tf

    counter, x = tf.Variable(0), tf.TensorSpec((100,))
    for function, fault in [
        (lambda x: x + tf.cast(counter, x.dtype), "int32 cannot live on a GPU"),
        (lambda x: tf.cast(x, "int32") * 3, "copies `x` to the host"),
        (lambda x: tf.while_loop(lambda x: x[0] < 9, lambda x: [x + 1], [x]), "loop waits"),
        (lambda x: tf.numpy_function(np.sin, [x], x.dtype), "no GPU kernel"),
    ]:
        assert fault in " ".join(gpu_audit.graph_faults(tf.function(function).get_concrete_function(x)))


@only_on("jax")
def test_the_audit_sees_a_callback():
    import jax

    program = jax.jit(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((3,), "float32"), x))
    assert gpu_audit.lowering_faults(lambda: program.trace(np.ones(3, "float32")).lower(lowering_platforms=("cuda",)))


@checked_on("tensorflow")
@pytest.mark.slow
def test_the_gpu_command_reports_and_fails_without_a_gpu(tmp_path):
    path = tmp_path / "gpu.json"
    arguments = ["--json", path, "--models", "denoising", "--no-benchmark"]
    result = run_python(TESTS / "benchmarks" / "gpu.py", *arguments, check=False, CUDA_VISIBLE_DEVICES="")
    report = json.loads(path.read_text())
    assert (result.returncode, report["backend"], report["on_gpu"], report["agrees"]) == (1, BACKEND, False, True)
    assert report["differences"]["denoising"]["weights"] < 1e-4
