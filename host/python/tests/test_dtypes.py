"""Every type of element can be moved, and those that have arithmetic can be reduced."""

import ctypes

import numpy as np
import pytest

import oxccl
from ranks import failures, on_ranks, threads

RECORD = np.dtype([("One", "f4"), ("when", "M8[s]"), ("name", "S3")])
WITHOUT_ARITHMETIC = RECORD, "M8[ns]", "m8[D]", "U5", "S1", "V7", ">f8", np.longdouble


def check_moves(world, dtype):
    rank, size = world.rank, np.dtype(dtype).itemsize
    every = np.random.default_rng(0).integers(0, 2, 8 * size, np.uint8).view(dtype).reshape(2, 4)
    own = every[rank]

    def check(found, expected):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()

    check(world.all_gather(own), every)
    check(world.all_gather(own[::-2]), every[:, ::-2])
    check(world.all_gather(own[: 1 + 3 * rank], counts=[1, 4]), every.ravel()[[0, 4, 5, 6, 7]])
    check(world.broadcast(own.copy(), root=1), every[1])
    check(world.scatter(every, root=0), own)
    check(world.all_to_all(own.reshape(2, 2)), every.reshape(2, 2, 2)[:, rank])
    sent = world.queue.send(own, 1 - rank)
    check(world.receive(np.empty_like(own), 1 - rank), every[1 - rank])
    sent.wait()


@on_ranks(2)
def test_any_of_numpy_s_types_moves(world):
    for dtype in WITHOUT_ARITHMETIC:
        check_moves(world, dtype)
        with pytest.raises(oxccl.ArgumentError, match="does not take"):
            world.all_reduce(np.zeros(2, dtype))
    for letter in "?bBhHiIlLqQefdFD":
        check_moves(world, letter)
        values = np.array([1, 0, 100 * world.rank, -3]).astype(letter)
        assert (world.all_reduce(values, values.copy()) == world.objects.all_reduce(values)).all()


def test_numpy_s_types_are_those_of_the_buffer_protocol():
    for letter in "?bBhHiIlLqQefdFD":

        def gather(world, letter=letter):
            values = np.ones(2, letter)
            return world.all_gather(memoryview(values) if world.rank else values)

        assert all((result == 1).all() for result in threads(2, gather))


@on_ranks(2)
def test_a_structure_moves_unless_it_holds_objects(world):
    class Point(ctypes.Structure):
        _fields_ = ("Ordinate", ctypes.c_double), ("label", ctypes.c_int64)

    points = world.all_gather(Point(0.5, world.rank), (Point * 2)())
    assert [(point.Ordinate, point.label) for point in points] == [(0.5, 0), (0.5, 1)]
    for objects in np.zeros(2, [("a", "O")]), (ctypes.py_object * 2)(1, 2):
        with pytest.raises(oxccl.ArgumentError, match="objects"):
            world.all_to_all(objects, objects)


def test_a_type_without_arithmetic_matches_no_number():
    calls = (lambda world, of=of: world.all_gather(np.ones(2, of)) for of in ("S1", "u1"))
    assert all("disagree about the data type" in str(error) for error in failures(*calls))


def test_the_types_of_ml_dtypes():
    ml = pytest.importorskip("ml_dtypes")
    reduced = ml.bfloat16, ml.float8_e4m3fn, ml.float8_e5m2, ml.float8_e4m3fnuz, ml.float8_e5m2fnuz

    @on_ranks(2)
    def moves(world):
        for dtype in *reduced, ml.int4, ml.float8_e4m3b11fnuz:
            check_moves(world, dtype)
        with pytest.raises(oxccl.ArgumentError, match="does not take"):
            world.all_reduce(np.ones(2, ml.int4))
        world.send(np.ones(3, ml.bfloat16), 1 - world.rank)
        info = world.probe()
        assert world.receive(np.empty(info.count, info.dtype)).dtype == ml.bfloat16

    @on_ranks(3)
    def reductions(world):
        for dtype in reduced:
            every = np.random.default_rng(1).normal(size=(3, 500)).astype(dtype)
            sums = every.astype(np.float32).cumsum(0).astype(dtype)
            assert (world.all_reduce(every[world.rank].copy()) == sums[2]).all()
            if dtype is ml.bfloat16:
                assert (world.scan(every[world.rank]) == sums[world.rank]).all()

    moves()
    reductions()
    shared = np.asarray(memory := oxccl.empty((2, 3), ml.bfloat16))
    assert shared.dtype == ml.bfloat16 and np.shares_memory(shared, np.asarray(memory))


def test_jax_arrays_are_read_and_new_ones_returned():
    jnp = pytest.importorskip("jax.numpy")

    @on_ranks(2)
    def test(world):
        rank = world.rank
        for dtype in jnp.bfloat16, jnp.float32, jnp.float8_e4m3fn:
            own = jnp.full((2, 1), rank + 1, dtype)
            results = (
                (world.all_reduce(own), [[3], [3]]),
                (world.queue.all_reduce(own, op="max").result(), [[2], [2]]),
                (world.broadcast(own, root=1), [[2], [2]]),
                (world.all_gather(own[0]), [[1], [2]]),
                (world.reduce_scatter(own), [3]),
                (world.scatter(own, root=0), [1]),
                (own, [[rank + 1]] * 2),
            )
            for found, expected in results:
                assert (type(found), found.dtype, found.tolist()) == (type(own), dtype, expected)
            with pytest.raises(oxccl.ArgumentError, match="`output` is read-only"):
                world.all_reduce(own, own)

    test()
