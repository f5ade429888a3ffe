"""The installed package in fresh interpreters: its command, its examples, and how it exits."""

import contextlib
import os
import re
import runpy
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
import torch.distributed as dist

from jobs import fork
from versions import IS_RECENT

EXAMPLES = Path(__file__).parents[1] / "examples"
OXCCL = Path(sys.executable).with_name("oxccl")


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, timeout=300, cwd="/")
    assert result.returncode == 0, result.stderr
    return result


def test_it_imports_neither_pytorch_nor_numpy() -> None:
    run(sys.executable, "-c", "import oxccl, sys; assert not {'torch', 'numpy'} & {*sys.modules}")


def test_the_command_starts_its_own_ranks_and_reports_failure() -> None:
    assert "all_reduce" in run(OXCCL, "bench", "all_reduce", "-n", 2, "-b", 8, "-e", 8).stdout
    assert subprocess.run([OXCCL, "run", "-n", "2", "--", "sh", "-c", "exit 7"]).returncode == 7


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [("bench reduce -e 64", b"/4 sizes"), ("verify -t 2 -a ring -s a2", b"/1 shapes")],
)
def test_a_terminal_gets_a_progress_bar(arguments: str, shown: bytes) -> None:
    screen, terminal = os.openpty()
    command, variables = [str(OXCCL), *arguments.split()], os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=variables)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while part := file.read(4096):
            drawn += part
    assert done.returncode == 0 and shown in drawn and shown not in done.stdout


def test_the_scheduler_example() -> None:
    output = run(OXCCL, "run", "-n", 2, "--", sys.executable, EXAMPLES / "scheduler.py").stdout
    assert "rank 0: 4 steps, 10 slots" in output and "rank 1: 4 steps, 0 slots" in output


def test_the_ddp_example_under_torchrun() -> None:
    torchrun = sys.executable, Path(__file__).with_name("torchrun.py")
    output = run(*torchrun, "--nproc-per-node", 2, EXAMPLES / "ddp.py").stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 4 and losses[-1] < losses[0] / 10


def launch(size: int, script: Callable[[], object]) -> None:
    """Runs `script` on each rank, with the variables that torchrun and `oxccl run` would set."""

    def rank(rank: int, size: int) -> None:
        address, port = listener.getsockname()
        if rank == 0:
            # The example's own store then shares this server, and opens none on every interface.
            _server = dist.TCPStore(
                address,
                port,
                is_master=True,
                multi_tenant=True,
                master_listen_fd=listener.detach(),
                use_libuv=IS_RECENT,
            )
        os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size))
        os.environ.update(OXCCL_RANK=str(rank), OXCCL_SIZE=str(size), OXCCL_JOB=f"test/{port}")
        script()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert fork(size, rank) == [0] * size


def test_the_tensor_parallel_example(capfd: pytest.CaptureFixture[str]) -> None:
    launch(3, lambda: runpy.run_path(str(EXAMPLES / "tensor_parallel.py"), run_name="__main__"))
    assert capfd.readouterr().out.count("matches") == 3


def test_an_exit_with_work_pending_is_clean(tmp_path: Path) -> None:
    # Neither call can ever be matched, and each rank's group would wait for 30 minutes.
    script = f"""
import os, torch, torch.distributed as dist
rank = int(os.environ["OXCCL_RANK"])
dist.init_process_group("oxccl", "file://{tmp_path}/store", rank=rank, world_size=2)
dist.irecv(torch.ones(1), 1 - rank).get_future().then(lambda _: os.write(1, b"called back"))
dist.barrier()
if rank == 0:
    dist.all_reduce(torch.ones(1 << 20), async_op=True)
    os.mkdir("{tmp_path}/queued")
# Once rank 1 has left, the all-reduce would be refused and not queued.
while not os.path.exists("{tmp_path}/queued"):
    os.sched_yield()
"""
    result = run(OXCCL, "run", "-n", 2, "--", sys.executable, "-c", script)
    assert (result.stdout.count("called back"), result.stderr) == (2, "")
