"""Queued calls: their limit, their callbacks, and what closing reports."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
import torch.distributed as dist

import oxccl
from jobs import job


@job(2)
def test_a_callback_can_wait_for_a_later_future(rank: int, size: int) -> None:
    if rank == 1:
        dist.recv(torch.zeros(1), 0)
    first, second = (dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in range(2))
    total = first.then(lambda future: future.value()[0] + second.wait()[0])
    if rank == 0:
        dist.send(torch.zeros(1), 1)
    assert total.wait() == 4


def test_a_full_queue_waits_and_answers_ctrl_c() -> None:
    first, second = oxccl.Communicator.local(2, timeout=60)
    for _ in range(16384):
        first.queue.barrier()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        first.queue.barrier()
    second.queue.barrier()
    assert not first.queue.barrier().done()


def test_leaving_a_with_block_raises_what_no_call_has() -> None:
    first, second = oxccl.Communicator.local(2, timeout=60)
    with pytest.raises(oxccl.Error, match="rank 1 left"), first:
        request = first.queue.all_reduce(np.ones(4))
        second.close()
        while not request.done():
            pass
    first.close()


@job(2)
def test_two_roots_of_a_last_broadcast(rank: int, size: int) -> None:
    group = dist.new_group()
    dist.broadcast(torch.ones(1), rank, group)
    dist.barrier()
    with pytest.raises(dist.DistBackendError, match="disagree about the root"):
        dist.destroy_process_group(group)
    dist.barrier()
    os._exit(0)
