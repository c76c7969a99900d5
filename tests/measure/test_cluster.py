"""A Dask cluster on loopback, whose two addresses stand for two machines."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

import pytest
from distributed import Client, LocalCluster

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure.candidates import Case
from tilewright.measure.devices.cluster import Cluster
from tilewright.measure.devices.group import open_devices
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.ops import Stack
from tilewright.targets import host_cpu, resolve_target

HOSTS = "127.0.0.1", "127.0.0.1", "127.0.0.2"


@pytest.fixture
def farm(tmp_path):
    """The scheduler's address, and the workers' processes by their names."""
    with (
        LocalCluster(n_workers=0, host=HOSTS[0], dashboard_address=f"{HOSTS[0]}:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--no-dashboard", "--nthreads=1", f"--local-directory={tmp_path}"]
        workers = [
            subprocess.Popen(
                [*command, f"--host={host}", f"--dashboard-address={host}:0", f"--name={i}"]
            )
            for i, host in enumerate(HOSTS)
        ]
        try:
            client.wait_for_workers(len(HOSTS), timeout=60)
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_work_survives_workers_killed_while_compiling_and_while_timing(farm, cli, built, tmp_path):
    address, workers = farm
    printed = cli("verify", built("host"), "--scheduler", address)
    assert "6 of 6 checks passed" in printed

    # Each call notes the worker that it was forked from. The first two workers share a machine.
    script = f'touch "{tmp_path}/on-$(cut -d " " -f 4 /proc/$PPID/stat)"; sleep 0.3; echo $0'
    calls = [partial(subprocess.check_output, ["sh", "-c", script, str(i)]) for i in range(6)]
    with Cluster.connect(address) as cluster, ThreadPoolExecutor(1) as thread:
        answers = thread.submit(cluster.run_isolated, calls, 60)
        while not (tmp_path / f"on-{workers[0].pid}").exists():
            assert not answers.done()
            time.sleep(0.02)
        workers[0].kill()
        assert [int(answer) for answer in answers.result()] == list(range(6))
        with pytest.raises(Error, match="no machine in the cluster is riscv64"):
            cluster.hosts("riscv64")
        assert cluster.hosts(host_cpu().arch) == sorted(set(HOSTS))

    cases = [Case(Node("s", Stack(input=("n", 5), count=2)), sizes={"n": n}) for n in range(1, 13)]
    settings, warnings, results = Settings(Timing(samples=2, sample_seconds=0.05)), [], []
    with open_devices([], resolve_target(), scheduler=address, warn=warnings.append) as devices:
        for pair in devices.measure(cases, settings):
            workers[2].kill()
            results.append(pair)
        # It is missed now, if it had finished its share before it was killed.
        assert [r.status for _, r in devices.measure(cases[:2], Settings())] == ["ok"] * 2
    assert [(r.status, len(r.samples)) for _, r in sorted(results, key=itemgetter(0))] == [
        ("ok", 2)
    ] * len(cases)
    (warning,) = warnings
    assert warning.startswith(f"{HOSTS[2]}: ")


@pytest.mark.parametrize("address", ["", "nonsense://"])
def test_a_bad_address_gets_a_message(cli, address):
    assert "cannot reach the Dask scheduler" in cli(
        "tune", "net.toml", "--scheduler", address, status=2
    )
