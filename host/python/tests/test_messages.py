"""Probes, and receives that are given no array."""

import os
import signal
import threading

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
    assert described(receiver.probe(0, tag=3)) == (0, 3, "uint8", 16, 16)
    assert receiver.try_probe(tag=4).dtype == "object" and receiver.try_probe(tag=5) is None
    for _ in range(2):
        assert described(receiver.probe()) == (0, 9, "complex64", 6, 48)
    assert repr(receiver.probe()) == "MessageInfo(source=0, tag=9, dtype='complex64', count=6)"
    flat = receiver.receive(peer=0, tag=9)
    assert (flat.dtype, flat.tolist(), flat.flags.writeable) == (np.complex64, [1] * 6, True)
    assert receiver.receive(tag=4) == "text" and receiver.probe().tag == 3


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


@pytest.mark.parametrize("wait", ["probe", "receive", "barrier"])
def test_ctrl_c_ends_a_wait_and_aborts(wait):
    first, second = oxccl.Communicator.local(2, timeout=60)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        getattr(first, wait)()
    with pytest.raises(oxccl.Error, match="interrupted"):
        second.try_probe()
