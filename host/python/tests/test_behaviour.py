"""Messages, asynchrony, groups and errors, as PyTorch expects them."""

import gc
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from jobs import PATIENCE, fork, job
from oxccl._torch import loader
from versions import (
    IS_RECENT,
    all_gather_single,
    barrier,
    monitored_barrier,
    reduce_scatter_single,
    set_timeout,
)


def poll(*works: dist.Work) -> None:
    while not all([work.is_completed() for work in works]):
        time.sleep(0.001)


@job(2)
def test_ranks_that_only_poll_finish(rank: int, size: int) -> None:
    for count in 1, 16 << 20:
        sent, received = torch.full((count,), rank + 1.0), torch.zeros(count)
        poll(dist.isend(sent, 1 - rank), dist.irecv(received, 1 - rank))
        assert (received == 2 - rank).all()
        poll(work := dist.all_reduce(sent, async_op=True))
        assert (sent == 3).all() and work.is_success() and work.result()[0] is sent


@job(2)
def test_work_goes_on_while_python_computes(rank: int, size: int) -> None:
    # A view, so that the result is unpacked with no help from Python too.
    values = torch.ones(1 << 20, 2)[:, 0]
    dist.all_reduce(values, async_op=True)
    while values[-1] != 2:
        pass
    dist.barrier()
    assert (values == 2).all()


@job(2)
def test_futures_chain_and_can_be_awaited_in_callbacks(rank: int, size: int) -> None:
    def again(future: torch.Future) -> torch.Tensor:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    values = torch.ones(1 << 20)
    assert (dist.all_reduce(values, async_op=True).get_future().then(again).wait() == 4).all()
    with pytest.raises(RuntimeError, match="ranks disagree about the count"):
        dist.all_reduce(torch.ones(1 + rank), async_op=True).get_future().wait()


@job(3)
def test_tags_any_source_and_batches(rank: int, size: int) -> None:
    found = torch.zeros(1)
    if rank == 0:
        for tag in 7, 3:
            sources = [(dist.recv(found, tag=tag), found.item()) for _ in range(2)]
            assert sorted(sources) == [(1, 10 + tag), (2, 20 + tag)]
        assert dist.recv_object_list(got := [None], 2) == 2 and got == ["last"]
    else:
        for tag in 3, 7:
            dist.send(torch.tensor([10.0 * rank + tag]), 0, tag=tag)
        if rank == 2:
            dist.send_object_list(["last"], 0)
    dist.barrier()
    sent, received = torch.full((1 << 20,), rank), torch.full((1 << 20,), -1)
    ring = [(dist.isend, sent, (rank + 1) % size), (dist.irecv, received, (rank - 1) % size)]
    for work in dist.batch_isend_irecv([dist.P2POp(*op) for op in ring]):
        work.wait()
    assert (received == (rank - 1) % size).all()


@job(3)
def test_a_group_across_hosts(rank: int, size: int) -> None:
    os.environ["OXCCL_PRETEND_HOSTS"] = "2,1"
    group = dist.new_group()
    for count in 1, 1 << 18:
        values = torch.full((count,), 20000.0 * (rank + 1), dtype=torch.float16)
        dist.all_reduce(values, dist.ReduceOp.AVG, group, async_op=True).get_future().wait()
        assert (values == 40000).all()
        if rank == 2:
            sources = [(dist.recv(values, group=group), values[-1].item()) for _ in range(2)]
            assert sorted(sources) == [(0, 0), (1, 1)]
        else:
            dist.send(values.fill_(rank), 2, group)
        dist.barrier(group)


@job(3, backend="gloo")
def test_groups_beside_gloo(rank: int, size: int) -> None:
    group = dist.new_group([0, 2], backend="oxccl")
    if rank != 1:
        dist.all_reduce(total := torch.tensor([rank + 1]), group=group)
        assert total == 4 and dist.get_backend(group) == "oxccl"
    poll(dist.all_reduce(total := torch.ones(1), async_op=True))
    assert total == 3


@job(2)
def test_pytorch_s_debug_wrapper(rank: int, size: int) -> None:
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    group = dist.new_group()
    gc.collect()
    dist.all_reduce(total := torch.ones(1), group=group)
    assert total == 2


def test_a_mixed_group_keeps_its_other_backend_and_can_be_made_again() -> None:
    def body(rank: int, size: int) -> None:
        def card(store: dist.Store, rank: int, size: int, timeout: timedelta) -> object:
            return dist.ProcessGroupGloo(dist.HashStore(), 0, 1, timeout)

        torch.utils.rename_privateuse1_backend("npu")
        dist.Backend.register_backend("hccl", card, devices=["npu"])
        store = dist.TCPStore(
            "127.0.0.1",
            listener.getsockname()[1],
            is_master=rank == 0,
            master_listen_fd=listener.fileno() if rank == 0 else None,
            use_libuv=IS_RECENT,
        )
        for backends in "cpu:oxccl,npu:hccl", "npu:hccl,cpu:oxccl", "cpu:oxccl,npu:hccl":
            dist.init_process_group(backends, store=store, rank=rank, world_size=size)
            dist.all_reduce(total := torch.ones(1))
            assert total == 2
            found = [dist.group.WORLD._get_backend(torch.device(it)) for it in ("cpu", "npu")]
            assert [backend.name() for backend in found] == ["oxccl", "gloo"]
            dist.destroy_process_group()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert fork(2, body) == [0, 0]


@job(2)
def test_a_wrong_argument_is_named_and_harms_nothing(rank: int, size: int) -> None:
    four, backend = torch.ones(4), dist.group.WORLD._get_backend(torch.device("cpu"))
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    second_tensor, to_peer = dist.ReduceOptions(), dist.GatherOptions()
    from_peer = dist.ScatterOptions()
    second_tensor.rootTensor, to_peer.rootRank, from_peer.rootRank = 1, 1 - rank, 1 - rank
    wrong: dict[str, Callable[[], object]] = {
        "`output` holds 7 elements": lambda: all_gather_single(torch.ones(7), four),
        "`output` holds int64, but `input` holds float32": lambda: all_gather_single(
            torch.arange(8), four
        ),
        "`output` has 3 blocks": lambda: dist.all_gather([four, four, four], four),
        "`input` has 4 rows": lambda: dist.all_to_all_single(four, four.clone(), [2, 2], [1, 2]),
        "avg, which does not take bool": lambda: dist.all_reduce(four.bool(), dist.ReduceOp.AVG),
        "bit_or, which does not take fp32": lambda: dist.all_reduce(four, dist.ReduceOp.BOR),
        "max, which does not take complex64": lambda: reduce_scatter_single(
            four[:2].cfloat(), four.cfloat(), dist.ReduceOp.MAX
        ),
        "`output` does not share its memory.*meta": lambda: backend._allgather_base(
            torch.ones(8, device="meta"), four, dist.distributed_c10d.AllgatherOptions()
        ),
        "`tensor` has elements but no memory": lambda: dist.all_reduce(freed),
        "`output` holds 3 elements": lambda: dist.group.WORLD.allgather_into_tensor_coalesced(
            [four, torch.ones(3)], [torch.zeros(2)] * 2
        ),
        "`tag` is -1": lambda: dist.send(four, 1 - rank, tag=-1),
        "`rootTensor` is 1": lambda: backend.reduce([four], second_tensor),
        f"rank {rank} has a list": lambda: backend.gather([[four, four]], [four], to_peer),
        f"the root, rank {1 - rank},": lambda: backend.scatter([four], [[four, four]], from_peer),
    }
    for message, call in wrong.items():
        with pytest.raises(dist.DistBackendError, match=message) as caught:
            call()
        assert isinstance(caught.value, ValueError)
    dist.all_reduce(four)
    assert (four == 2).all()


@job(2)
def test_ranks_that_disagree_are_told_how(rank: int, size: int) -> None:
    eight, ops = torch.ones(8), [dist.ReduceOp.SUM, dist.ReduceOp.MAX]
    mistakes: dict[str, Callable[[dist.ProcessGroup], object]] = {
        "count.*(1024.*1025|1025.*1024)": lambda g: dist.all_reduce(
            torch.ones(1024 + rank), group=g
        ),
        "count.*1048576": lambda g: dist.all_reduce(torch.ones([4, 1 << 20][rank]), group=g),
        "count.*has 0": lambda g: dist.all_reduce(torch.ones(4 * rank), group=g),
        "data type": lambda g: dist.all_reduce(eight.int() if rank else eight, group=g),
        "reduce op": lambda g: dist.all_reduce(eight, ops[rank], g),
        "root": lambda g: dist.broadcast(eight, rank, g),
        "operation": lambda g: (
            dist.broadcast(eight, 0, g) if rank else dist.all_reduce(eight, group=g)
        ),
    }
    for message, call in mistakes.items():
        group = dist.new_group()
        with pytest.raises(dist.DistBackendError, match=f"ranks disagree about the {message}"):
            call(group)
            # A rank that had nothing to receive learns of it here.
            dist.barrier(group)


@job(4)
def test_timeouts_name_the_rank_that_never_came(rank: int, size: int) -> None:
    short = timedelta(seconds=0.3)
    groups = [dist.new_group() for _ in range(3)]
    set_timeout(short, groups[0])
    waits: dict[str, Callable[[], object]] = {
        rf"rank {rank} of .*barrier \(call \d+\).*rank": lambda: dist.barrier(groups[0]),
        "timed out": lambda: barrier(groups[1], short),
        "failed to pass monitoredBarrier": lambda: monitored_barrier(groups[2], short),
    }
    for message, wait in waits.items():
        monitored_barrier(dist.group.WORLD, timedelta(seconds=PATIENCE / 2))
        if rank != 2:
            with pytest.raises(dist.DistBackendError, match=f"(?s){message}.* 2.* had not reached"):
                wait()
    dist.barrier()


@job(2)
def test_a_wait_that_times_out_leaves_its_call_to_go_on(rank: int, size: int) -> None:
    if rank == 0:
        work = dist.irecv(found := torch.zeros(1), 1)
        with pytest.raises(dist.DistBackendError, match="timed out"):
            work.wait(timedelta(milliseconds=1))
        assert not work.is_completed()
        dist.barrier()
        assert work.wait() and found == 1 and work._source_rank() == 1
    else:
        dist.barrier()
        dist.send(torch.ones(1), 0)


@job(3, killed=0)
def test_survivors_name_a_killed_rank(rank: int, size: int) -> None:
    values = torch.ones(16 << 20)
    dist.barrier()
    if rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="rank 0 exited or was killed"):
        dist.all_reduce(values)


@job(2)
def test_a_wait_lets_threads_run_and_ends_by_ctrl_c_or_abort(rank: int, size: int) -> None:
    interrupted, aborted = dist.new_group(), dist.new_group()
    if rank == 0:

        def interrupt() -> None:
            while "barrier" not in torch.ops.oxccl.flight_record(interrupted.boxed()):
                time.sleep(0.01)
            # PyTorch 2.7 begins a barrier and then waits. Ctrl-C between the two ends no wait.
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            dist.barrier(interrupted)
        work = dist.all_reduce(torch.ones(1), group=aborted, async_op=True)
        threading.Timer(0.05, aborted.abort).start()
        with pytest.raises(dist.DistBackendError, match="process group was aborted"):
            work.wait()
    dist.barrier()
    if rank == 1:
        for group, reason in (interrupted, "interrupted"), (aborted, "was aborted"):
            with pytest.raises(dist.DistBackendError, match=f"rank 0.*{reason}"):
                dist.recv(torch.ones(1), 0, group)


def test_a_join_ends_by_ctrl_c_or_by_its_store_s_error() -> None:
    class Store(dist.Store):
        def set(self, key: str, value: bytes) -> None:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

        def check(self, keys: list[str]) -> bool:
            raise LookupError("the store is broken")

    def body(rank: int, size: int) -> None:
        store = Store()
        # Rank 0 would wait for longer than a job may take.
        with pytest.raises([KeyboardInterrupt, LookupError][rank]):
            loader.join(store, "lonely", rank, size, timedelta(seconds=2 * PATIENCE))

    assert fork(2, body) == [0, 0]


@job(2)
def test_a_forked_child_is_refused_and_harms_nothing(rank: int, size: int) -> None:
    work = dist.all_reduce(total := torch.ones(1 << 20), async_op=True)

    def child(*_: int) -> None:
        with pytest.raises(dist.DistBackendError, match="fork"):
            dist.all_reduce(torch.ones(1))
        dist.destroy_process_group()

    assert fork(1, child) == [0]
    work.wait()
    dist.all_reduce(total)
    assert (total == 4).all()


@job(2)
def test_shutdown_finishes_collectives(rank: int, size: int) -> None:
    dist.all_reduce(total := torch.ones(1 << 22), async_op=True)
    dist.destroy_process_group()
    assert (total == 2).all()
