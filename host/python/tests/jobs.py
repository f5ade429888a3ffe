"""Runs a test as each rank of a job. Ranks are forked, since importing PyTorch takes seconds."""

import inspect
import multiprocessing
import socket
import tempfile
import traceback
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection, wait

import torch.distributed as dist

Body = Callable[[int, int], None]
PATIENCE = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def fork(size: int, body: Body) -> list[int | None]:
    """Fails if any rank raises. Returns their exit codes."""

    def run(rank: int, report: Connection) -> None:
        try:
            body(rank, size)
        except BaseException:
            report.send(f"rank {rank} of {size}: {traceback.format_exc()}")

    context = multiprocessing.get_context("fork")
    reports, report = context.Pipe(duplex=False)
    ranks = [context.Process(target=run, args=(rank, report)) for rank in range(size)]
    for rank in ranks:
        rank.start()
    try:
        while living := [rank.sentinel for rank in ranks if rank.is_alive()]:
            assert wait([reports, *living], PATIENCE), "the job hangs"
            assert not reports.poll(), reports.recv()
        assert not reports.poll(), reports.recv()
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
    return [rank.exitcode for rank in ranks]


def job(
    *sizes: int, backend: str = "oxccl", killed: int | None = None
) -> Callable[[Body], Callable[[], None]]:
    """Makes a test of a function of rank and size, which runs inside a default group."""

    def decorate(body: Body) -> Callable[[], None]:
        def test() -> None:
            for size in sizes:
                with tempfile.TemporaryDirectory() as folder:

                    def rank(rank: int, size: int, store: str = f"file://{folder}/store") -> None:
                        timeout = timedelta(seconds=PATIENCE / 2)
                        dist.init_process_group(backend, store, timeout, size, rank)
                        body(rank, size)
                        if dist.is_initialized():
                            dist.destroy_process_group()

                    codes = fork(size, rank)
                assert codes == [-9 if rank == killed else 0 for rank in range(size)]

        test.__doc__ = inspect.getdoc(body)
        return test

    return decorate
