"""Python's objects and numbers in place of arrays."""

import math
import operator
import threading
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import oxccl
from ranks import failures, on_ranks

# A pickle of up to 128 bytes travels in the first step, and one of over 2 KiB is staged.
LENGTHS = 0, *range(108, 118), 3000, 1_000_003


def text(length, *labels):
    return "".join(map(str, labels)).ljust(length, "x") if length else ""


@on_ranks(1, 2, 3)
def test_objects_of_any_length_move(world):
    rank, ranks = world.rank, range(world.size)
    for turn, length in enumerate(LENGTHS):
        root = turn % world.size
        # Some ranks' objects are short while others' are long.
        own = [text(length * ((r + turn) % 3), r) for r in ranks]
        grid = [[text(length * ((r + j) % 2), r, j) for j in ranks] for r in ranks]
        for face in world, world.objects:
            assert face.broadcast(own[rank] if rank == root else None, root=root) == own[root]
            assert face.all_gather(own[rank]) == own
            assert face.gather(own[rank], root=root) == (own if rank == root else None)
            assert face.scatter(own if rank == root else None, root=root) == own[rank]
            assert face.all_to_all(grid[rank]) == [row[rank] for row in grid]


@on_ranks(3)
def test_what_is_not_an_array_is_an_object(world):
    rank = world.rank
    kinds = [None, 1 << 70, 2.5], [[], [1, 2], ()], [{"a": np.int8(1)}, {3}, np.ndarray]
    for values in kinds:
        assert world.all_gather(values[rank]) == values
        assert world.gather(values[rank], root=1) == (values if rank == 1 else None)
        assert [world.broadcast(values[rank], root=root) for root in range(3)] == values
    assert world.all_gather(b"x" * rank) == [b"", b"x", b"xx"]
    assert world.all_gather(np.float32(rank) if rank else 0) == [0, 1, 2]
    labels = world.broadcast(np.array(["a", None]) if rank == 0 else None, root=0)
    assert labels.tolist() == ["a", None]
    ragged = world.all_to_all([np.full(rank + peer, rank) for peer in range(3)])
    assert [part.tolist() for part in ragged] == [[peer] * (rank + peer) for peer in range(3)]


@on_ranks(3)
def test_arrays_can_travel_as_objects(world):
    rank, objects = world.rank, world.objects
    grid = objects.broadcast(np.eye(2, 3) if rank == 2 else None, root=2)
    assert np.array_equal(grid, np.eye(2, 3)) and grid.flags.writeable
    assert [part.shape for part in objects.all_gather(np.ones((rank, 2)))] == [
        (0, 2),
        (1, 2),
        (2, 2),
    ]
    assert objects.scatter(np.arange(3) * 2, root=0) == 2 * rank
    assert objects.scatter(iter("abc"), root=1) == "abc"[rank]


@on_ranks(3)
def test_numbers_are_reduced_as_python_does(world):
    rank = world.rank
    results = {"sum": 11, "prod": 24, "max": 6, "min": 1, "avg": 11 / 3}
    results |= {"bit_and": 0, "bit_or": 7, "bit_xor": 3, oxccl.PremulSum(rank): 16}
    for op, expected in results.items():
        assert world.all_reduce([1, 4, 6][rank], op=op) == expected
        assert world.reduce([1, 4, 6][rank], root=2, op=op) == (expected if rank == 2 else None)
    assert world.all_reduce(1 << 63) == 3 << 63
    assert world.all_reduce([0, 0.5, np.float64(2)][rank]) == 2.5
    assert world.all_reduce(Fraction(1, rank + 1)) == Fraction(11, 6)
    assert world.all_reduce(rank * 1j) == 3j and world.all_reduce(rank > 0, op="bit_and") is False
    assert world.all_reduce([1e16, 1.0, -1e16][rank]) == 0, "not in rank order"
    for unlucky in range(3):
        for op in "max", "min":
            assert math.isnan(world.all_reduce(math.nan if rank == unlucky else 1.0, op=op))
    for values, op in (np.float16([2048, 1, 1]), "sum"), (np.int32([0, 1, 1]), "avg"):
        expected = world.all_reduce(values[rank : rank + 1].copy(), op=op)[0]
        assert repr(world.all_reduce(values[rank], op=op)) == repr(expected)
    assert world.scan(rank + 1) == [1, 3, 6][rank]
    assert world.exclusive_scan(rank + 2, op="prod") == [None, 2, 6][rank]


@on_ranks(3)
def test_objects_are_reduced_in_rank_order(world):
    rank, objects = world.rank, world.objects
    assert objects.all_reduce([rank]) == [0, 1, 2]
    assert objects.all_reduce(([5, 9, 7][rank], rank), op="max") == (9, 1)
    assert objects.all_reduce(Counter("ab"[: rank + 1])) == {"a": 3, "b": 2}
    assert objects.reduce(10 - rank, root=0, op=operator.sub) == (-7 if rank == 0 else None)
    assert objects.scan("abc"[rank]) == "abc"[: rank + 1]
    assert objects.exclusive_scan("abc"[rank]) == ("abc"[:rank] or None)


def test_ranks_that_disagree_about_objects_get_an_error():
    pairs = {
        "all_reduce by sum.*all_reduce by max|by max.*by sum": (
            lambda world: world.all_reduce(1),
            lambda world: world.all_reduce(1, op="max"),
        ),
        "has all_gather": (lambda world: world.all_gather(1), lambda world: world.scan(1)),
        "has scatter": (
            lambda world: world.scatter(np.ones(2), root=0),
            lambda world: world.broadcast(None, root=0),
        ),
        "data type.*object": (
            lambda world: world.broadcast(np.ones(168, np.uint8), root=0),
            lambda world: world.broadcast(None, root=0),
        ),
        "root": (
            lambda world: world.broadcast(1, root=0),
            lambda world: world.broadcast(1, root=1),
        ),
    }
    for message, calls in pairs.items():
        for error in failures(*calls):
            with pytest.raises(oxccl.Error, match=message):
                raise error
            assert error.kind == "mismatch"


@on_ranks(2)
def test_a_refused_object_leaves_the_communicator_usable(world):
    wrong = {
        "`input` has 3 entries, but there are 2": lambda: world.all_to_all([1, 2, 3]),
        "`input` has 1 entries": lambda: world.scatter([1], root=world.rank),
        "`input` is a NoneType, but needs an entry": lambda: world.scatter(root=world.rank),
        "`root` is 2": lambda: world.broadcast(1, root=2),
        "`root` is -1": lambda: world.scatter([1, 2], root=-1),
        "`peer` is 2": lambda: world.send({}, 2),
        "`tag` is -1": lambda: world.receive(tag=-1),
        "`op` is .mean.": lambda: world.all_reduce(1, op="mean"),
        "queued collective takes arrays": lambda: world.queue.all_gather(1),
        "`input` is a int, which is not an array": lambda: world.all_gather(1, np.ones(2)),
    }
    for message, call in wrong.items():
        with pytest.raises(oxccl.ArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match="pickle"):
        world.all_gather(threading.Lock())
    assert world.all_gather(world.rank) == [0, 1]
