"""What each collective of `torch.distributed` computes."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

import oxccl
from jobs import job
from versions import (
    all_gather_single,
    premul_sum,
    reduce_scatter_single,
)

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]
COMPLEX = [torch.complex64, torch.complex128]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
ALL = [*FLOATS, *INTEGERS, *FLOAT8, *COMPLEX, *UNSIGNED, torch.bool]

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def same(found: Tensor, expected: Tensor) -> None:
    """Bit for bit."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bits = [tensor.flatten().clone().view(torch.uint8) for tensor in (found, expected)]
    assert torch.equal(*bits), (found, expected)


def noise(seed: int, count: int, dtype: torch.dtype) -> Tensor:
    """Any bits that are a value of `dtype`."""
    generator, top = torch.Generator().manual_seed(seed), 2 if dtype == torch.bool else 256
    bytes = torch.randint(top, (count + 1, dtype.itemsize), generator=generator, dtype=torch.uint8)
    return bytes.view(dtype).flatten()[:count]


def run(is_async: bool, call: Callable[..., Any], *arguments: Any, **named: Any) -> None:
    work = call(*arguments, **named, async_op=is_async)
    assert (work is not None) == is_async
    if is_async:
        work.wait()


@job(1, 3)
def test_moves_keep_every_type_bit_for_bit(rank: int, size: int) -> None:
    root = size - 1
    for dtype, count, is_async in itertools.product(ALL, [0, 1, 700], [False, True]):
        blocks = [noise(peer, count, dtype) for peer in range(size)]
        own, whole = blocks[rank], torch.cat(blocks)

        def blanks(count: int = count, dtype: torch.dtype = dtype) -> list[Tensor]:
            return [noise(99, count, dtype) for _ in range(size)]

        run(is_async, dist.broadcast, found := own.clone(), root)
        same(found, blocks[root])
        run(is_async, all_gather_single, found := torch.cat(blanks()), own)
        same(found, whole)
        run(is_async, dist.all_gather, parts := blanks(), own)
        same(torch.cat(parts), whole)
        parts = blanks()
        run(is_async, dist.gather, own, parts if rank == root else None, root)
        same(torch.cat(parts), whole if rank == root else torch.cat(blanks()))
        run(is_async, dist.scatter, found := blanks()[0], blocks if rank == root else None, root)
        same(found, own)
        run(is_async, dist.all_to_all_single, found := torch.cat(blanks()), whole)
        same(found, torch.cat([own] * size))
        run(is_async, dist.all_to_all, parts := blanks(), blocks)
        same(torch.cat(parts), torch.cat([own] * size))


def cases() -> list[tuple[torch.dtype, Any, Callable[[list[Tensor]], Tensor]]]:
    def fold(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[[list[Tensor]], Tensor]:
        return lambda values: functools.reduce(combine, values)

    sums = [(ReduceOp.SUM, fold(torch.add))]
    means = [
        (ReduceOp.AVG, lambda values: fold(torch.add)(values) / len(values)),
        (premul_sum(0.5), lambda values: fold(torch.add)(values) * 0.5),
    ]
    ordered = [
        (ReduceOp.PRODUCT, fold(torch.mul)),
        (ReduceOp.MAX, fold(torch.maximum)),
        (ReduceOp.MIN, fold(torch.minimum)),
    ]
    bitwise = [
        (ReduceOp.BAND, fold(torch.bitwise_and)),
        (ReduceOp.BOR, fold(torch.bitwise_or)),
        (ReduceOp.BXOR, fold(torch.bitwise_xor)),
    ]
    table = [
        (FLOATS + FLOAT8, sums + means + ordered),
        ([*INTEGERS, *UNSIGNED, torch.bool], sums + ordered + bitwise),
        (COMPLEX, sums + means),
    ]
    return [(dtype, *op) for dtypes, ops in table for dtype in dtypes for op in ops]


@job(1, 2, 3)
def test_every_operator_through_every_form(rank: int, size: int) -> None:
    for (dtype, op, reference), is_async in itertools.product(cases(), [False, True]):
        generator, top = torch.Generator().manual_seed(1), 2 if dtype == torch.bool else 7
        wide = [torch.randint(top, (size, 35), generator=generator) for _ in range(size)]
        if dtype.is_floating_point:
            wide = [
                values.to(torch.float64 if dtype.itemsize == 8 else torch.float32)
                for values in wide
            ]
        elif dtype.is_complex:
            wide = [(values * size * (1 + 2j)).to(dtype) for values in wide]
        own, expected = wide[rank].to(dtype), reference(wide).to(dtype)

        run(is_async, dist.all_reduce, found := own.clone(), op)
        same(found, expected)
        run(is_async, dist.reduce, found := own.clone(), 0, op)
        same(found, expected if rank == 0 else own)
        run(is_async, reduce_scatter_single, found := own[0].clone(), own.flatten(), op)
        same(found, expected[rank])
        run(
            is_async, dist.reduce_scatter, found := own[0].clone(), [row.clone() for row in own], op
        )
        same(found, expected[rank])
        run(is_async, dist.all_reduce_coalesced, rows := [row.clone() for row in own], op)
        same(torch.stack(rows), expected)
        with dist._coalescing_manager(async_ops=is_async) as manager:
            for row in rows:
                reduce_scatter_single(row, own.flatten(), op)
        manager.wait()
        same(torch.stack(rows), torch.stack([expected[rank]] * size))
        same(own, wide[rank].to(dtype))


@job(5)
def test_half_precision_is_rounded_once_and_nan_wins(rank: int, size: int) -> None:
    def reduced(value: float, dtype: torch.dtype, op: Any) -> Tensor:
        dist.all_reduce(values := torch.full((67,), value, dtype=dtype), op)
        return values

    for holder, op in itertools.product(range(size), [ReduceOp.SUM, premul_sum(1.0)]):
        assert (reduced(256 if rank == holder else 1, torch.bfloat16, op) == 260).all()
    assert (reduced(60000, torch.float16, ReduceOp.AVG) == 60000).all()
    # Each rank has its own factor, and two of the products are past float16's range.
    factor = torch.tensor([2.0, -2.0, 0.5, 0.25, 0.25])[rank]
    assert (reduced(60000, torch.float16, premul_sum(factor)) == 60000).all()
    ops = [ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PRODUCT, ReduceOp.MAX, ReduceOp.MIN]
    for holder, dtype, op in itertools.product(range(size), FLOATS, ops):
        assert reduced(float("nan") if rank == holder else rank, dtype, op).isnan().all()


@job(3)
def test_bits_do_not_depend_on_size_position_or_memory(rank: int, size: int) -> None:
    for dtype in torch.float32, torch.bfloat16:
        torch.manual_seed(0)
        values = torch.randn(size, 1000).to(dtype)
        expected = (values[0].float() + values[1].float() + values[2].float()).to(dtype)
        dist.all_reduce(alone := values[rank].clone())
        same(alone, expected)
        shared = torch.from_dlpack(oxccl.empty(1 << 20, dtype))
        for long in torch.zeros(1 << 20, dtype=dtype), shared if rank else shared.clone():
            long[333:1333] = values[rank]
            dist.all_reduce(long)
            same(long[333:1333], expected)


@job(2)
def test_views_get_right_values_and_keep_their_gaps(rank: int, size: int) -> None:
    for is_async in False, True:
        whole = torch.arange(6.0) + 10 * rank
        run(is_async, dist.all_reduce, whole[::2])
        assert whole.tolist() == [10, 1 + 10 * rank, 14, 3 + 10 * rank, 18, 5 + 10 * rank]

        # Ranks lay the same shape out differently.
        image = torch.arange(120.0).view(2, 3, 4, 5)
        layout = torch.channels_last if rank else torch.contiguous_format
        run(
            is_async,
            dist.all_reduce,
            found := image.clone(memory_format=layout),
            premul_sum(2.0),
        )
        same(found, 4 * image)
        run(is_async, dist.broadcast, found := (image + rank).clone(memory_format=layout), 1)
        same(found, image + 1)

        canvas = torch.full((4, 5), -1)
        run(is_async, dist.all_gather, [canvas[:, 3], canvas[:, 1]], torch.tensor(rank).expand(4))
        assert canvas.tolist() == [[-1, 1, -1, 0, -1]] * 4

        # The output lies over the input: where this rank's block is, and where the other's is.
        for block in rank, 1 - rank:
            both = torch.arange(4.0) * (rank + 1)
            run(is_async, reduce_scatter_single, found := both.chunk(2)[block], both)
            assert found.tolist() == [6 * rank, 6 * rank + 3]
        run(is_async, dist.all_to_all_single, both := torch.arange(2) + 10 * rank, both)
        assert both.tolist() == [rank, 10 + rank]
        if rank == 0:
            dist.send(image.permute(3, 1, 0, 2), 1)
        else:
            dist.recv(found := torch.empty(4, 2, 3, 5).permute(3, 2, 1, 0), 0)
            same(found, image.permute(3, 1, 0, 2))


@job(3)
def test_uneven_coalesced_and_object_forms(rank: int, size: int) -> None:
    blocks = [torch.arange(peer * 1000.0).view(peer, 1000) + peer for peer in range(size)]
    dist.all_gather(parts := [torch.empty_like(block) for block in blocks], blocks[rank])
    same(torch.cat(parts), torch.cat(blocks))
    dist.reduce_scatter(found := torch.empty_like(blocks[rank]), blocks)
    same(found, size * blocks[rank])
    found = torch.empty(rank * size, 1000)
    dist.all_to_all_single(found, torch.cat(blocks) + rank, [rank] * size, list(range(size)))
    same(found, torch.cat([blocks[rank] + peer for peer in range(size)]))

    own = [torch.full((2, 2), rank), torch.full((3,), -rank)]
    dist.all_gather_coalesced(lists := [[t.clone() for t in own] for _ in range(size)], own)
    assert [[int(t.sum()) for t in tensors] for tensors in lists] == [[0, 0], [4, -3], [8, -6]]
    with dist._coalescing_manager():
        all_gather_single(first := torch.empty(size), torch.tensor([rank / 2]))
        all_gather_single(second := torch.empty(size, dtype=torch.int64), torch.tensor([rank]))
    assert (first.tolist(), second.tolist()) == ([0, 0.5, 1], [0, 1, 2])

    objects: list[Any] = [{"rank": "x" * peer} for peer in range(size)]
    got: Any
    dist.all_gather_object(got := [None] * size, objects[rank])
    assert got == objects
    dist.gather_object(objects[rank], got := [None] * size if rank == 1 else None, 1)
    assert got == (objects if rank == 1 else None)
    dist.broadcast_object_list(got := [objects[rank]], 2)
    assert got == [objects[2]]
    dist.scatter_object_list(got := [None], objects, 0)
    assert got == [objects[rank]]


@job(3)
def test_coalesced_tensors_that_overlap_are_each_reduced_once(rank, size):
    for is_async in False, True:
        values = torch.ones(1 << 18)
        dist.all_reduce(values, async_op=True)
        run(is_async, dist.all_reduce_coalesced, [values, values, values[5::2]])
        assert (values == 9).all()
        first, second = torch.full((3,), rank), torch.empty(3, dtype=torch.int64)
        with dist._coalescing_manager(async_ops=is_async) as manager:
            all_gather_single(first, torch.tensor([10 + rank]))
            all_gather_single(second, first[:1])
        manager.wait()
        assert (first.tolist(), second.tolist()) == ([10, 11, 12], [0, 1, 2])


@job(2)
def test_a_rank_may_bring_several_tensors_as_with_gloo(rank, size):
    def own():
        return [torch.tensor([3 + 4 * rank + index]) for index in range(2)]

    world, ops = dist.group.WORLD, ["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"]
    for name, expected in zip(ops, [22, 672, 3, 8, 0, 15, 8], strict=True):
        world.allreduce(found := own(), getattr(ReduceOp, name)).wait()
        assert found == [expected] * 2
    world.allreduce(found := [tensor.to_sparse() for tensor in own()]).wait()
    assert [tensor.to_dense() for tensor in found] == [22, 22]
    options = dist.BroadcastOptions()
    options.rootRank, options.rootTensor = 1, 1
    world.broadcast(found := own(), options).wait()
    assert found == [8, 8]
    work = world.allgather(lists := [own() + own() for _ in range(2)], own())
    assert work.get_future().wait() == lists == [[3, 4, 7, 8]] * 2
    with pytest.raises(ValueError, match="must be alike"):
        world.allreduce([torch.ones(1), torch.ones(2)])


@job(3)
def test_sparse_tensors_are_summed(rank: int, size: int) -> None:
    torch.manual_seed(0)
    # Rank 0 has no entries at all.
    dense = [torch.randint(9, (6, 5, 2)) * (torch.rand(6, 1, 1) < peer / 3) for peer in range(size)]
    for sparse_dim, is_async in itertools.product([1, 3], [False, True]):
        run(is_async, dist.all_reduce, found := dense[rank].to_sparse(sparse_dim))
        same(found.to_dense(), torch.stack(dense).sum(0))
    with pytest.raises(ValueError, match="can only be summed"):
        dist.all_reduce(found, ReduceOp.MAX)
    with pytest.raises(ValueError, match="sparse tensor of shape"):
        dist.all_reduce(torch.ones(rank + 1).to_sparse())


@job(2)
def test_sizes_past_2_gib(rank: int, size: int) -> None:
    count = (1 << 31) + 17
    marks = torch.tensor([0, (1 << 31) - 1, 1 << 31, count - 1])
    values = torch.zeros(count, dtype=torch.uint8)
    values[marks] = torch.tensor([1, 2, 3, 4], dtype=torch.uint8) * (rank + 1)
    dist.all_reduce(values)
    assert values[marks].tolist() == [3, 6, 9, 12] and values.count_nonzero() == 4
