import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
import torch

from layerwatch import InputError
from layerwatch.connectors.ray import Pool, share_out
from tests.support.backfills import leave_after, read, traffic, write
from tests.support.paths import ROOT


def test_ray_resumes_a_local_job_with_the_same_rows_and_keeps_to_this_machine(
    score, profile_folder, tmp_path, monkeypatch
):
    job = write(tmp_path / "a.jsonl", traffic(3300)), "--keep-columns", "id", "--part-rows", "1024"
    summary = score(*job, "--out", tmp_path / "local").splitlines()[-1]
    with monkeypatch.context() as patched:
        leave_after(patched, 1)
        score(*job, "--out", tmp_path / "out", status=130)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))  # so that both round alike
    command = [
        sys.executable,
        "-m",
        "layerwatch",
        "score",
        "--profile",
        profile_folder,
        "--device",
        "cpu",
        *job,
    ]
    command += ["--out", tmp_path / "out", "--engine", "ray", "--workers", "1"]
    hosts, commands = set(), set()
    with (
        (tmp_path / "log").open("w") as log,
        psutil.Popen(command, cwd=ROOT, stderr=log, stdout=subprocess.DEVNULL) as driver,
    ):
        while driver.poll() is None:
            for process in [driver, *driver.children(recursive=True)]:
                with suppress(psutil.Error):
                    commands.update(process.cmdline())
                    hosts |= {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
                    hosts |= {c.raddr.ip for c in process.net_connections() if c.raddr}
            time.sleep(1)
    said = (tmp_path / "log").read_text()
    assert (driver.returncode, summary in said.splitlines()) == (0, True), said
    assert read(tmp_path / "out") == read(tmp_path / "local")
    assert {ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts} == {True}
    assert not any(word.endswith("dashboard.py") for word in commands)  # which asks the metadata servers


@pytest.mark.parametrize(
    ("nodes", "workers", "device", "pool"),
    [
        ([(2, 0)], None, "auto", Pool(1, 2, 0)),
        ([(2, 0)], 5, "auto", Pool(2, 1, 0)),
        ([(0, 0), (6, 0), (6, 0)], 3, "auto", Pool(3, 3, 0)),
        ([(64, 0)], None, "auto", Pool(10, 6, 0)),  # no more than there are items
        ([(8, 0), (32, 2), (2, 2)], None, "auto", Pool(4, 1, 1)),
        ([(32, 2)], None, "cuda", Pool(2, 4, 1)),
        ([(8, 2)], None, "cpu", Pool(2, 4, 0)),
    ],
)
def test_every_worker_fits_on_a_node(nodes, workers, device, pool):
    assert share_out(nodes, workers, device, items=10) == pool


def test_cuda_is_refused_where_there_is_no_gpu():
    with pytest.raises(InputError, match="no GPU"):
        share_out([(8, 0)], None, "cuda", items=10)
