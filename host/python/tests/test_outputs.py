"""What calls on arrays return, and the outputs that they make."""

import array
import weakref

import numpy as np
import pytest

import oxccl
from ranks import failures, on_ranks


def same(found, expected):
    expected = np.asarray(expected)
    return found.shape == expected.shape and (found == expected).all()


class Waiting:
    """A communicator's queue, whose calls give their results."""

    def __init__(self, world):
        self.queue = world.queue

    def __getattr__(self, name):
        return lambda *args, **kwargs: getattr(self.queue, name)(*args, **kwargs).result()


@on_ranks(1, 3)
def test_a_call_with_no_output_makes_one(world):
    rank, size, last = world.rank, world.size, world.size - 1
    every = np.arange(size * size * 4, dtype=np.int16).reshape(size, size, 4)
    own, counts = every[rank], list(range(size))
    for face in world, Waiting(world):
        assert same(gathered := face.all_gather(own), every) and gathered.dtype == np.int16
        assert same(face.all_gather(own.T), every.transpose(0, 2, 1))
        assert same(face.all_gather(np.array(rank)), range(size))
        assert same(face.all_gather(np.full(rank, rank), counts=counts), np.repeat(counts, counts))
        found = face.gather(own, root=last)
        assert same(found, every) if rank == last else found is None
        assert same(face.reduce_scatter(own), every.sum(0)[rank])
        assert same(face.reduce_scatter(own.ravel(), op="max"), every[last, rank])
        assert same(face.reduce_scatter(np.ones(sum(counts)), counts=counts), [size] * rank)
        assert same(face.all_to_all(own), every[:, rank])
        uneven = {"input_counts": [rank] * size, "output_counts": counts}
        assert same(
            face.all_to_all(np.full(rank * size, rank), **uneven), np.repeat(counts, counts)
        )
    assert same(world.scatter(every if rank == last else None, root=last), own)
    assert same(world.scatter(every.ravel() if rank == 0 else None, root=0), own.ravel())
    assert same(every, np.arange(every.size).reshape(every.shape))


@on_ranks(2)
def test_a_call_returns_the_array_that_it_wrote(world):
    for face in world, Waiting(world):
        one, other, two = np.ones(1), np.zeros(1), np.zeros(2)
        assert face.all_reduce(one) is one and one == 2
        assert face.all_reduce(one, other) is other and face.broadcast(one, root=0) is one
        assert face.all_gather(one, two) is two and face.scatter(two, one, root=0) is one
        assert face.reduce(one, root=1) is (one if world.rank else None)
        assert face.gather(one, two, root=1) is (two if world.rank else None)
        assert face.barrier() is None


@on_ranks(2)
def test_an_output_is_of_its_input_s_kind(world):
    rank = world.rank
    assert same(world.all_gather(memoryview(array.array("h", [rank]))), [[0], [1]])
    assert rank or same(world.gather(b"ab", root=0), [[97, 98], [97, 98]])
    assert not rank or world.gather(b"ab", root=0) is None
    assert repr(world.broadcast(np.float32(rank), root=1)) == repr(np.float32(1))
    assert repr(world.reduce(np.int8(2), root=1)) == repr(np.int8(4) if rank else None)
    rows = world.gather((np.full(2, rank), [np.full((1, 1), 7)]), root=1)
    assert same(rows, [[0, 0, 7], [1, 1, 7]]) if rank else rows is None
    assert repr(world.queue.all_reduce(np.float32(1)).result()) == repr(np.float32(2))
    assert same(world.all_gather(np.zeros((0, 2))), np.zeros((2, 0, 2)))


def test_tensors_give_tensors():
    torch = pytest.importorskip("torch")

    @on_ranks(2)
    def test(world):
        own = torch.full((2, 3), world.rank + 1, dtype=torch.bfloat16)
        found = world.all_gather(own), world.scatter(own, root=1), world.scan(own)
        expected = torch.tensor([1, 2]).view(2, 1, 1).expand(2, 2, 3), torch.full((3,), 2)
        for tensor, values in zip(found, (*expected, own + world.rank), strict=True):
            assert torch.equal(tensor, values.to(torch.bfloat16))

    test()


def test_a_queued_call_keeps_a_tensor_s_storage():
    torch = pytest.importorskip("torch")
    first, second = oxccl.Communicator.local(2, timeout=60)
    tensor = torch.ones(4)
    request, storage = first.queue.all_reduce(tensor), weakref.ref(tensor.untyped_storage())
    tensor.data = torch.zeros(4)
    assert storage() is not None
    assert second.all_reduce(torch.ones(4)).tolist() == [2] * 4 and request.wait()


def test_ctrl_c_is_not_lost_while_an_array_is_read():
    class Interrupted:
        def __dlpack__(self, **_):
            raise KeyboardInterrupt

    (world,) = oxccl.Communicator.local(1)
    for face in world, world.queue:
        with pytest.raises(KeyboardInterrupt):
            face.all_reduce(Interrupted(), np.ones(1))


@on_ranks(2)
def test_an_output_that_cannot_be_made_is_refused(world):
    frozen = np.ones(2)
    frozen.flags.writeable = False
    wrong = {
        r"shape \[4, 2\]": lambda: world.reduce_scatter(np.ones((4, 2))),
        r"shape \[3, 2\]": lambda: world.all_to_all(np.ones((3, 2))),
        r"shape \[3\]": lambda: world.scatter(np.ones(3), root=world.rank),
        "`output_counts` is needed": lambda: world.all_to_all(np.ones(2), input_counts=[1, 1]),
        "`output` is needed, since `input` is a list": lambda: world.reduce_scatter([frozen] * 2),
        "`output` is needed in a queued scatter": lambda: world.queue.scatter(frozen, root=0),
        "`output` is read-only": lambda: world.all_reduce(frozen),
        "`array` is read-only": lambda: world.broadcast(frozen, root=1 - world.rank),
        r"`output` holds 4 elements, which \[5, -1\]": lambda: world.all_gather(
            frozen, np.ones(4), counts=[5, -1]
        ),
        "`counts` has -1": lambda: world.all_gather(frozen, counts=[5, -1]),
        "is avg, which does not take fp64 in a scan": lambda: world.scan(frozen, op="avg"),
        "is max, which does not take complex128": lambda: world.scan(frozen * 1j, op="max"),
        "`output` holds 3 elements": lambda: world.scan(frozen, np.ones(3)),
        "`output` holds int64": lambda: world.scan(frozen, np.ones(2, np.int64)),
    }
    for message, call in wrong.items():
        with pytest.raises(oxccl.ArgumentError, match=message):
            call()
    assert world.all_reduce(1) == 2


@on_ranks(1, 2, 3)
def test_scans_of_any_layout(world):
    rank = world.rank
    for count in 0, 3, 40_001:
        every = np.arange(world.size * count).reshape(world.size, count) * (1 + 2j)
        sums, own = every.cumsum(0), every[rank]
        assert same(world.scan(own), sums[rank])
        before = world.exclusive_scan(own[::-1])
        assert same(before, sums[rank - 1, ::-1]) if rank else before is None
        strided = np.full(2 * count, -1j)
        world.exclusive_scan(own, strided[::2])
        assert same(strided[::2], sums[rank - 1] if rank else [-1j] * count)
        assert (strided[1::2] == -1j).all()
        assert world.scan(own, own) is own and same(own, sums[rank])


@on_ranks(2)
def test_a_scan_sees_the_results_of_queued_calls(world):
    values = np.ones(1 << 20)
    if world.rank == 1:
        world.receive(peer=0)
    world.queue.all_reduce(values)
    if world.rank == 0:
        world.send(None, 1)
    assert (world.scan(values[::2]) == 2 * (world.rank + 1)).all()


def test_ranks_that_disagree_about_a_scan_get_an_error():
    calls = (lambda world, op=op: world.scan(np.ones(2), op=op) for op in ("sum", "max"))
    assert all("disagree about the reduce op" in str(error) for error in failures(*calls))
