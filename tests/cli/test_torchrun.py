"""Two hosts under torchrun, in network namespaces of their own, with no folder in common."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ENVIRONMENT, sha, tiny_source

pytestmark = pytest.mark.slow

ADDRESSES = ("10.99.0.1", "10.99.0.2")


@pytest.fixture(scope="module")
def namespaces():
    names = [f"fedsnn-{os.getpid()}-{host}" for host in range(2)]

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True)

    try:
        try:
            for name in names:
                ip("netns", "add", name)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs iproute2, and the right to make network namespaces")
        ip(
            "link",
            "add",
            "wire",
            "netns",
            names[0],
            "type",
            "veth",
            "peer",
            "name",
            "wire",
            "netns",
            names[1],
        )
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", name, "link", "set", device, "up")
        yield names
    finally:
        for name in names if shutil.which("ip") else ():
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def on_two_hosts(namespaces, folder, sources, arguments, second_only=(), workers=2):
    """Rank 0 on one host, and the workers on the other. Returns each host's exit status and output."""
    processes = []
    for host, (name, source) in enumerate(zip(namespaces, sources, strict=True)):
        home = folder / f"host{host}"
        home.mkdir()
        shutil.copy(source, home / "own.h5")
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={host}"]
        torchrun += [f"--nproc-per-node={workers if host else 1}", f"--master-addr={ADDRESSES[0]}"]
        train = ["-m", "fedsnn", "train", "data=hdf5", "data.source=own.h5", "examples=40", "model.hidden=4"]
        processes.append(
            subprocess.Popen(
                ["ip", "netns", "exec", name, *torchrun, *train, *arguments, *second_only * host],
                cwd=home,
                env=ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "wire"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    return [process.returncode for process in processes], outputs


def test_a_sweep_on_two_hosts_gives_the_weights_of_one_process(namespaces, tiny_data, tmp_path, run):
    arguments = ["-m", "rate=0.5", "tau=4,8", "clients=3", "hydra.sweep.dir=sweep"]
    statuses, outputs = on_two_hosts(namespaces, tmp_path, [tiny_data.source] * 2, arguments)
    assert statuses == [0, 0], outputs
    for job, tau in enumerate((4, 8)):
        summary = json.loads((tmp_path / "host0" / "sweep" / str(job) / "summary.json").read_text())
        assert [summary["trials"][0]["weights_sha256"]] == sha(run("rate=0.5", f"tau={tau}", "clients=3"))
    assert np.load(tmp_path / "host0" / "sweep" / "test_accuracies_r_0.500000.npy").shape == (2, 1)
    assert {path.name for path in (tmp_path / "host1").iterdir()} <= {"own.h5", "data"}


def test_hosts_that_differ_refuse_to_start(namespaces, tiny_data, tmp_path):
    sources = [tiny_data.source, tiny_source(tmp_path, seed=3).source]
    statuses, outputs = on_two_hosts(
        namespaces, tmp_path, sources, ["hydra.run.dir=run"], ["tau=8"], workers=1
    )
    assert all(statuses)
    assert "Rank 1 differs from rank 0" in outputs[0]
    assert "the data's fingerprint is" in outputs[0]
    assert "tau is 8" in outputs[0]
    assert not (tmp_path / "host0" / "run" / "metrics.csv").exists()
