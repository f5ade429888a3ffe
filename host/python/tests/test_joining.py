"""Joins that fail, and are tried again."""

import os
import signal
import socket
import tempfile
import threading
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

import oxccl
from jobs import PATIENCE, fork


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@pytest.mark.parametrize("way", ["id", "address", "environment", "torch"])
@pytest.mark.parametrize("interrupted", [0, 1])
def test_a_join_can_be_tried_again_after_ctrl_c(way: str, interrupted: int) -> None:
    port, (ready, go) = free_port(), os.pipe()

    def join(rank: int, size: int) -> Any:
        if way == "id":
            return oxccl.Communicator.join(folder, rank, size).all_reduce
        if way == "address":
            return oxccl.Communicator.join_master("127.0.0.1", port, rank, size).all_reduce
        if way == "environment":
            os.environ.update(OXCCL_RANK=str(rank), OXCCL_SIZE=str(size), OXCCL_JOB=folder)
            return oxccl.Communicator.from_env().all_reduce
        store, timeout = dist.FileStore(f"{folder}/store", -1), timedelta(seconds=PATIENCE / 2)
        dist.init_process_group("oxccl", store=store, rank=rank, world_size=size, timeout=timeout)
        return dist.all_reduce

    def body(rank: int, size: int) -> None:
        if rank == interrupted:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                join(rank, size)
            os.write(go, b"!")
        elif rank == 2:
            os.read(ready, 1)
        all_reduce = join(rank, size)
        all_reduce(total := torch.ones(1))
        assert total.item() == size

    with tempfile.TemporaryDirectory() as folder:
        assert fork(3, body) == [0, 0, 0]
