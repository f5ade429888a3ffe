"""Probes, and receives that are given no array."""

import argparse
import gc
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxccl
from ranks import on_ranks


def described(info):
    return info and (info.source, info.tag, info.dtype, info.count, info.nbytes)


def test_a_probe_says_what_a_message_is_and_leaves_it():
    sender, receiver = oxccl.Communicator.local(2, timeout=60)
    assert receiver.try_probe() is None
    sender.send(np.ones((2, 3), np.complex64), 1, tag=9)
    sender.send(np.zeros(2, "M8[s]"), 1, tag=3)
    sender.send("text", 1, tag=4)
    assert described(receiver.probe(0, tag=3)) == (0, 3, "V1", 16, 16)
    assert receiver.try_probe(tag=4).dtype == "object" and receiver.try_probe(tag=5) is None
    for _ in range(2):
        assert described(receiver.probe()) == (0, 9, "complex64", 6, 48)
    assert repr(receiver.probe()) == "MessageInfo(source=0, tag=9, dtype='complex64', count=6)"
    assert receiver.receive(tag=4) == "text"
    for expected in np.ones(6, np.complex64).tobytes(), bytes(16):
        info = receiver.probe()
        values = receiver.receive(np.empty(info.count, info.dtype), info.source, tag=info.tag)
        assert values.tobytes() == expected


def test_a_receive_from_any_rank_takes_the_message_that_a_probe_found():
    receiver, *senders = oxccl.Communicator.local(3, timeout=60)
    for sender in senders * 4:
        sender.send(b"x", 0)
    pairs = [
        (receiver.try_probe(tag=0).source, receiver.receive_any(bytearray(1))) for _ in range(8)
    ]
    assert pairs == [(1, 1), (2, 2)] * 4


@on_ranks(4)
def test_a_master_serves_workers_by_tag(world):
    if world.rank > 0:
        for job in range(20):
            world.send({"from": world.rank, "data": "x" * 7**job if job < 8 else ""}, 0, tag=job)
        return
    tags = {1: [], 2: [], 3: []}
    for _ in range(60):
        found = world.probe()
        assert world.receive(peer=found.source, tag=found.tag)["from"] == found.source
        tags[found.source].append(found.tag)
    assert tags == {rank: list(range(20)) for rank in (1, 2, 3)} and world.try_probe() is None


@on_ranks(1, 3)
def test_long_objects_go_round_a_ring(world):
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    values = np.full((700, 1000), world.rank)
    sent = world.objects.queue_send(values, after)
    values[:] = -1
    found = world.objects.receive(before)
    assert found.shape == (700, 1000) and (found == before).all() and sent.result() is None


def test_receives_with_and_without_arrays_keep_their_order():
    sender, receiver = oxccl.Communicator.local(2, timeout=60)
    cancelled = receiver.queue.receive()
    requests = [receiver.queue.receive(into, 0) for into in (None, bytearray(1), None)]
    last = receiver.objects.queue_receive()
    assert cancelled.cancel() and receiver.try_probe() is None
    for message in [1], b"2", (3,), None:
        sender.queue.send(message, 1)
    assert [request.result() for request in requests] == [[1], b"2", (3,)]
    assert requests[0].result() is requests[0].result()
    assert (last.result(), last.source) == (None, 0)
    with pytest.raises(oxccl.Error, match="cancelled"):
        cancelled.result()


def test_an_object_does_not_go_into_an_array():
    sender, receiver = oxccl.Communicator.local(2, timeout=60)
    sender.send("text", 1)
    with pytest.raises(oxccl.Error, match=r"data type.*object"):
        receiver.receive(bytearray(receiver.probe().count), 0)


@pytest.mark.parametrize("arrays", [b"abc", np.ones((2, 2)), (np.ones(2), np.ones(3))])
def test_arrays_are_not_received_as_an_object(arrays):
    sender, receiver = oxccl.Communicator.local(2, timeout=60)
    sender.send(arrays, 1)
    with pytest.raises(oxccl.Error, match=r"data type.*use `objects`") as caught:
        receiver.receive()
    assert caught.value.kind == "mismatch"


@on_ranks(2)
def test_an_empty_list_is_an_object_and_an_array(world):
    for into in None, []:
        world.send([], 1 - world.rank)
        assert world.receive(into, 1 - world.rank) == []
    assert world.queue.broadcast([], root=0).result() == []


def test_an_object_that_holds_its_request_is_collected():
    (world,) = oxccl.Communicator.local(1, timeout=60)
    world.send(argparse.Namespace(), 0)
    request = world.queue.receive()
    request.result().request, alive = request, weakref.ref(request.result())
    del request
    gc.collect()
    assert alive() is None


def test_a_dropped_communicator_lets_a_thread_receive_its_sends():
    sender, receiver = oxccl.Communicator.local(2, timeout=10)
    sender.queue.send(bytes(48 << 20), 1)
    sender.send("last", 1)

    def receive():
        time.sleep(0.1)
        return receiver.receive(bytearray(48 << 20), 0) and receiver.receive()

    with ThreadPoolExecutor(1) as pool:
        last = pool.submit(receive)
        del sender
        assert last.result() == "last"


@pytest.mark.parametrize("wait", ["probe", "receive", "barrier"])
def test_ctrl_c_ends_a_wait_and_aborts(wait):
    first, second = oxccl.Communicator.local(2, timeout=60)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        getattr(first, wait)()
    with pytest.raises(oxccl.Error, match="interrupted"):
        second.try_probe()
