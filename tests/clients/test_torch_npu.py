"""Huawei's torch_npu, unedited, on the stand-in. `make test-clients` installs what this needs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SDK, DROP_IN = ROOT / "target/sdk", ROOT / "target/drop-in"
RELEASES = os.environ["OXCCL_TEST_TORCH_NPU"].split()
CHIPS = ["A2", "A3", "950"]
RANKS = 4
MESSAGES = ["batch", "send_and_receive"]


def python(release, arguments, library="sdk", is_preloaded=False, **variables):
    """Runs Python as the manual says to, and gives its status and output."""
    script = '. "$0/set_env.sh" && '
    if library == "drop-in":
        script += 'export LD_LIBRARY_PATH="${DROP_IN%/*}:$LD_LIBRARY_PATH" && '
    if is_preloaded:
        script += 'export LD_PRELOAD="$DROP_IN" && '
    environment = {
        "PATH": os.defpath,
        "PYTHONPATH": str(ROOT / f"target/clients/torch-npu-{release}"),
        "DROP_IN": str(DROP_IN / "libhccl.so") if library == "drop-in" else "",
        "HCCL_IF_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        **variables,
    }
    command = ["bash", "-c", f'{script}exec "$@"', SDK, sys.executable, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            output, _ = process.communicate(timeout=600)
        except subprocess.TimeoutExpired:
            # torchrun passes this on to its ranks.
            process.send_signal(signal.SIGTERM)
            output, _ = process.communicate()
    return process.returncode, output


def check_job(release, chip, library, folder, passed_on, **options):
    """`library` must launch the kernel in every step but those that it passes on to the vendor's
    libhccl.so, which here is the SDK's."""
    torchrun = [ROOT / "host/python/tests/torchrun.py", "--nproc-per-node", str(RANKS)]
    # Two servers, and a buffer that a long call fills several times.
    options |= {"OXCCL_SOC": chip, "OXCCL_TOPOLOGY": "2x2", "HCCL_BUFFSIZE": "2"}
    status, output = python(release, [*torchrun, HERE / "rank.py", folder], library, **options)
    assert status == 0, output
    assert "not supported" not in output

    for rank in range(RANKS):
        report = json.loads((folder / f"{rank}.json").read_text())
        assert report.pop("release") == release
        for step, counts in report.items():
            ran = {name for name, count in counts.items() if count > 0}
            expected = {"kernels", "sdk" if step in passed_on else library}
            assert ran == expected, f"rank {rank}, {step}: {counts}\n{output}"


@pytest.mark.parametrize("library", ["sdk", "drop-in"])
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("release", RELEASES)
def test_a_job_runs_on_the_kernel(release, chip, library, tmp_path):
    # torch_npu takes the group functions from libhcomm.so, where the drop-in cannot see them.
    check_job(release, chip, library, tmp_path, MESSAGES if library == "drop-in" else [])


@pytest.mark.parametrize("chip", CHIPS)
def test_a_preloaded_drop_in_runs_messages_too(chip, tmp_path):
    # Only the post releases look for functions in a preloaded library.
    check_job(RELEASES[-1], chip, "drop-in", tmp_path, [], is_preloaded=True)


@pytest.mark.parametrize("release", RELEASES)
def test_set_env_is_enough_and_a_compute_operator_says_why_it_fails(release):
    program = "import torch; x = torch.ones(2).npu(); print(x.cpu(), flush=True); (x + x).cpu()"
    status, output = python(release, ["-c", program])
    assert status == 1, output
    assert "tensor([1., 1.])" in output
    assert "not supported on a CPU" in output and "RuntimeError" in output
