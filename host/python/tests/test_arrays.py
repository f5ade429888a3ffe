"""The interface for NumPy and other arrays. Ranks are threads."""

import array
import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import torch

import oxccl
from ranks import threads


class OnlyDlpack:
    def __init__(self, values: Any) -> None:
        self.__dlpack__ = values.__dlpack__


class OnCuda:
    """Says that it is on the second CUDA device, and so must never be read."""

    def __dlpack__(self, **_: object) -> object:
        capsule = np.ones(1).__dlpack__()
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        (ctypes.c_int32 * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = [2, 1]
        return capsule


def test_every_operation() -> None:
    def body(world: oxccl.Communicator) -> None:
        rank, own, three = world.rank, np.array([world.rank + 1.0]), np.zeros(3)
        world.all_reduce(own, one := np.zeros(1), op="prod")
        assert one == 6
        world.all_reduce(own, one, op=oxccl.PremulSum(rank))
        assert one == 8
        world.reduce(own, one, root=1, op="avg")
        assert one == (2 if rank == 1 else 8)
        world.broadcast(one, root=1)
        assert one == 2
        world.all_gather(own, three)
        assert three.tolist() == [1, 2, 3]
        world.reduce_scatter(three, one, op="max")
        assert one == own
        world.scatter(three * 2 if rank == 0 else None, one, root=0)
        world.gather(one, three if rank == 2 else None, root=2)
        assert three.tolist() == ([2, 4, 6] if rank == 2 else [1, 2, 3])
        world.all_to_all(np.arange(3.0) + 10 * rank, three)
        assert three.tolist() == [rank, 10 + rank, 20 + rank]
        world.all_gather(np.full(rank, 1j * rank), uneven := np.zeros(3, complex), counts=[0, 1, 2])
        assert uneven.tolist() == [1j, 2j, 2j]
        if rank == 0:
            assert {(world.receive_any(one, tag=4), one[0]) for _ in range(2)} == {(1, 2), (2, 3)}
        else:
            world.send(own, 0, tag=4)
        with world.split(rank % 2, -rank) as half:
            half.all_gather(own, three[: half.size])
            assert three[: half.size].tolist() == ([2] if rank == 1 else [3, 1])

    threads(3, body)


def test_any_array_is_used_where_it_lies() -> None:
    def body(world: oxccl.Communicator) -> None:
        shared = oxccl.empty((3, 1 << 16), np.int32)
        np.from_dlpack(shared)[:] = 1
        grid, scalar = np.arange(12).reshape(3, 4), np.array(1.5, np.float16)
        numbers, bytes, tensor = array.array("d", [1, 2]), bytearray(b"\1\2"), torch.ones(2)
        for values in (
            shared,
            grid[::-1, 1::2].T,
            scalar,
            numbers,
            bytes,
            tensor,
            OnlyDlpack(tensor.numpy()),
        ):
            world.all_reduce(values)
        assert (np.asarray(shared) == 2).all() and (torch.from_dlpack(shared) == 2).all()
        assert grid.tolist() == [[0, 2, 2, 6], [4, 10, 6, 14], [8, 18, 10, 22]]
        assert (scalar, list(numbers), list(bytes), tensor.tolist()) == (3, [2, 4], [2, 4], [4, 4])

    threads(2, body)


def test_a_request_holds_its_arrays_and_calls_back() -> None:
    first, second = oxccl.Communicator.local(2, timeout=60)
    values, ended = np.ones(1 << 20), threading.Event()
    request, alive = first.queue.all_reduce(values), weakref.ref(values)
    request.add_done_callback(lambda _: ended.set())
    del values
    gc.collect()
    assert not request.done() and not request.wait(0.001) and alive() is not None
    second.all_reduce(total := np.ones(1 << 20))
    assert ended.wait(60) and request.wait(0) and (total == 2).all()
    del request
    first.close()
    assert alive() is None


def test_library_memory_outlives_its_first_owner() -> None:
    tensor = torch.from_dlpack(oxccl.empty([2, 1 << 18], torch.bfloat16)).fill_(3)
    old = torch.from_dlpack(oxccl.empty(1 << 18).__dlpack__()).fill_(5)
    np.asarray(oxccl.empty(1 << 20)).fill(7)
    assert tensor.dtype == torch.bfloat16 and (tensor == 3).all() and (old == 5).all()
    assert np.asarray(oxccl.empty((0, 3), float)).shape == (0, 3)


def test_a_wrong_argument_is_named() -> None:
    (world,), four = oxccl.Communicator.local(1), np.ones(4)
    wrong: dict[str, Callable[[], object]] = {
        "`input` is on cuda:1": lambda: world.all_reduce(OnCuda(), four),
        "`input` is a str": lambda: world.all_reduce("four"),
        "entry 1: `input` is a int": lambda: world.all_reduce([four, 4]),
        "`output` is read-only": lambda: world.all_reduce(b"four"),
        "`input` is a ndarray that holds objects": lambda: world.all_reduce(four.astype(object)),
        "does not take an unknown type of 8 bytes": lambda: world.all_reduce(four.astype(">f8")),
        "`root` is -1": lambda: world.broadcast(four, root=-1),
        "`op` is .mean.": lambda: world.all_reduce(four, op="mean"),  # type: ignore[arg-type]
        "`op` is .*SUM.*neither": lambda: world.all_reduce(four, op=torch.distributed.ReduceOp.SUM),
        "does not take int64": lambda: world.all_reduce(np.arange(2), op=oxccl.PremulSum(2)),
        r"`output` holds 4 elements, which \[3\]": lambda: world.all_gather(four, four, counts=[3]),
        "`timeout` is NaN": lambda: world.set_timeout(float("nan")),
        "`shape`.*overflows": lambda: oxccl.empty([1 << 40, 1 << 40]),
        "`dtype`": lambda: oxccl.empty(1, str),
    }
    for message, call in wrong.items():
        with pytest.raises(oxccl.ArgumentError, match=message):
            call()


def test_an_abort_reaches_every_rank() -> None:
    first, second = oxccl.Communicator.local(2, timeout=60)
    request = second.queue.barrier()
    first.abort("the disk is full")
    with pytest.raises(oxccl.Error, match="the disk is full") as caught:
        request.wait()
    assert (caught.value.kind, caught.value.rank) == ("aborted", 0)


def test_a_process_group_whose_master_is_rank_1() -> None:
    # No other test has the address, and the system gives out no port so low by itself.
    address, port = f"127.77.{os.getpid() % 256}.1", 29517
    all_done = threading.Barrier(2, timeout=120)

    def body(rank: int) -> None:
        group = oxccl.ProcessGroup(oxccl.GroupOptions(address, port, "", rank, 2, rank == 1))
        own = [np.array([rank, j, 7]) for j in range(2)]
        for inputs in own, [torch.from_numpy(values) for values in own]:
            lists = [[row.tolist() for row in rows] for rows in group.all_gather(inputs)]
            assert lists == [[[0, 0, 7], [0, 1, 7], [1, 0, 7], [1, 1, 7]]] * 2
        group.all_reduce(tails := [values[::2] for values in own], "sum")
        assert [values.tolist() for values in own] == [[2, 0, 28], [2, 1, 28]]
        tails[0][:] = rank
        group.broadcast(tails)
        assert [values.tolist() for values in own] == [[1, 0, 1], [1, 1, 1]]
        with pytest.raises(oxccl.ArgumentError, match="one shape"):
            group.all_reduce([np.ones((2, 3)), np.ones((3, 2))])
        all_done.wait()
        if rank == 0:
            group.abort("it is late")
        with pytest.raises(oxccl.Error, match="it is late"):
            group.all_gather(own)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(body, range(2)))
    with pytest.raises(oxccl.ArgumentError):
        oxccl.ProcessGroup.instance()
    assert oxccl.ProcessGroup.local_host_ip(["10.0.0.1", "10.0.0.2"], ["10.0.0.2"]) == "10.0.0.2"
