import json
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import only_on, run_python

WORKER = Path(__file__).with_name("distributed_worker.py")
pytestmark = pytest.mark.slow


@only_on("tensorflow")
def test_mirrored_strategy_matches_one_device():
    run_python(WORKER, "mirrored")


@only_on("jax")
def test_data_parallel_matches_one_device():
    run_python(WORKER, "data_parallel", XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


@only_on("tensorflow")
def test_two_processes_match_one_device():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]

    def run(index):
        config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}}
        return run_python(WORKER, "multi_worker", TF_CONFIG=json.dumps(config)).returncode

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == [0, 0]
