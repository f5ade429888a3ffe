"""Only a wait times out, and every wait ends."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

import oxccl
from jobs import PATIENCE, free_port, job
from versions import (
    barrier,
    monitored_barrier,
    set_timeout,
)

BRIEF, AMPLE = timedelta(seconds=0.05), timedelta(seconds=PATIENCE / 2)


@job(2)
def test_a_standing_receive_outlives_the_timeout(rank: int, size: int) -> None:
    group = dist.new_group()
    if rank == 0:
        found = torch.zeros(3, 1)
        idle, polled, limited = (dist.irecv(found[tag], 1, group, tag) for tag in range(3))
        set_timeout(BRIEF, group)
        with pytest.raises(dist.DistBackendError, match="the call goes on"):
            limited.wait(10 * BRIEF)
        for _ in range(30):
            assert not polled.is_completed()
            time.sleep(0.01)
        set_timeout(AMPLE, group)
        dist.barrier(group)
        assert all(work.wait() for work in (idle, polled, limited)) and (found == 1).all()
        set_timeout(BRIEF, group)
        with pytest.raises(dist.DistBackendError, match="timed out after 50ms waiting for rank 1"):
            dist.recv(found[0], 1, group)
    else:
        dist.barrier(group)
        for tag in range(3):
            dist.send(torch.ones(1), 0, group, tag)
    dist.barrier()


@job(2)
def test_a_cancelled_receive_takes_no_message(rank: int, size: int) -> None:
    first, second = torch.zeros(1), torch.zeros(1)
    if rank == 0:
        work = dist.irecv(first, 1)
        cancel = torch.ops.oxccl.cancel
        assert cancel(work.boxed()) and work.is_completed() and not cancel(work.boxed())
        with pytest.raises(dist.DistBackendError, match="was cancelled") as raised:
            work.wait()
        assert raised.value.kind == "cancelled"
    dist.barrier()
    if rank == 0:
        dist.recv(second, 1)
        assert (first, second) == (0, 1)
    else:
        dist.send(torch.ones(1), 0)


@job(2)
def test_a_thousand_short_sends_return_first(rank: int, size: int) -> None:
    for number in range(1024):
        dist.send(torch.tensor([number]), 1 - rank)
    for number in range(1024):
        dist.recv(found := torch.tensor([-1]), 1 - rank)
        assert found == number


@job(3, killed=2)
def test_a_receive_from_any_rank_names_a_death(rank: int, size: int) -> None:
    survivors = dist.new_group([0, 1])
    dist.barrier()
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 2 exited or was killed"):
            dist.recv(torch.zeros(1))
    dist.barrier(survivors)


def all_reduce(group: dist.ProcessGroup, timeout: timedelta, is_async: bool) -> dist.Work:
    options = c10d.AllreduceOptions()
    options.timeout = timeout
    if hasattr(options, "asyncOp"):
        options.asyncOp = is_async
    work = group.allreduce([torch.ones(1)], options)
    return work if is_async or work is None else work.wait()


TIMED: list[Callable[[dist.ProcessGroup, timedelta], object]] = [
    lambda group, timeout: barrier(group, timeout),
    lambda group, timeout: monitored_barrier(group, timeout),
    lambda group, timeout: all_reduce(group, timeout, False),
    lambda group, timeout: all_reduce(group, timeout, True).wait(),
    lambda group, timeout: all_reduce(group, timeout, True).get_future().wait(),
]


@job(2)
def test_a_calls_own_timeout_wins_over_its_groups(rank: int, size: int) -> None:
    for call in TIMED:
        group = dist.new_group()
        if rank == 0:
            set_timeout(6 * BRIEF, group)
        else:
            time.sleep(0.7)
        call(group, AMPLE)
        if rank == 0:
            set_timeout(AMPLE, group)
            with pytest.raises(RuntimeError, match="timed out after 50ms"):
                call(group, BRIEF)
        dist.barrier()


def test_a_request_has_its_own_timeout_and_can_be_cancelled() -> None:
    first, _second = oxccl.Communicator.local(2, timeout=60)
    cancelled, timed = (first.queue.receive(np.zeros(1), 1) for _ in range(2))
    assert not cancelled.wait(0.01) and cancelled.cancel() and cancelled.done()
    with pytest.raises(oxccl.Error, match="was cancelled"):
        cancelled.wait()
    timed.set_timeout(0.3)
    with pytest.raises(oxccl.Error, match="timed out after 300ms"):
        timed.wait()


def test_a_receive_from_any_rank_names_a_rank_that_raised() -> None:
    server, _idle, worker = oxccl.Communicator.local(3, timeout=60)
    with pytest.raises(ZeroDivisionError), worker:
        raise ZeroDivisionError
    with pytest.raises(oxccl.Error, match=r"rank 2 left .* after an exception"):
        server.receive_any(np.zeros(1))

    name = f"raised/{os.getpid()}"
    script = f"import oxccl; world = oxccl.Communicator.join({name!r}, 2, 3); 1 / 0"
    with subprocess.Popen([sys.executable, "-c", script]), ThreadPoolExecutor() as threads:
        server, _idle = threads.map(
            lambda r: oxccl.Communicator.join(name, r, 3, timeout=60), (0, 1)
        )
        with pytest.raises(oxccl.Error, match=r"rank 2 left .* after an exception"):
            server.receive_any(np.zeros(1))


@job(2)
def test_a_wait_for_the_future_of_a_receive_times_out(rank, size):
    group, value = dist.new_group(), torch.full((1,), rank)
    if rank == 0:
        assert dist.irecv(value, 1, group).get_future().wait()[0] == 1
        set_timeout(BRIEF, group)
        with pytest.raises(RuntimeError, match="timed out after 50ms waiting for rank 1"):
            dist.irecv(value, 1, group).get_future().wait()
    else:
        dist.send(value, 0, group)
    dist.barrier()


def test_a_block_that_exits_with_success_finishes_its_sends():
    sender, receiver = oxccl.Communicator.local(2)
    found = np.zeros(1 << 20)

    def send_and_exit():
        with pytest.raises(SystemExit), sender:
            sender.queue.send(np.ones_like(found), 1)
            sys.exit(0)

    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send_and_exit)
        time.sleep(0.2)
        receiver.receive(found, 0)
        sent.result()
    assert (found == 1).all()


def test_a_process_group_is_closed_by_its_block():
    with oxccl.ProcessGroup(oxccl.GroupOptions("127.0.0.1", free_port(), "", 0, 1, True)) as group:
        group.broadcast([np.zeros(1)])
    with pytest.raises(oxccl.Error, match="is closed"):
        group.broadcast([np.zeros(1)])
