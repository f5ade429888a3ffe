"""`torch.ops.oxccl`: the collectives that skip `torch.distributed`'s Python."""

import os
import tempfile

import pytest
import torch
import torch._dynamo  # Each rank would import it.
import torch.distributed as dist

from jobs import fork, job


def check_sums(name, rank, size):
    ops, values = torch.ops.oxccl, torch.arange(2.0 * size) + rank
    expected = size * torch.arange(2.0 * size) + sum(range(size))
    ops.reduce_scatter_(part := torch.empty(2), values, name)
    ops.all_gather_(whole := torch.empty(2 * size), part, name)
    assert ops.all_reduce_(values, name) is None
    assert values.equal(expected) and whole.equal(expected)


@job(1, 3)
def test_each_operator(rank, size):
    name = dist.group.WORLD.group_name
    check_sums(name, rank, size)
    with torch.inference_mode():
        check_sums(name, rank, size)
    grid = torch.ones(1 << 18, 2, dtype=torch.bfloat16)
    torch.ops.oxccl.all_reduce_(grid[:, 1], name)
    assert (grid == torch.tensor([1, size])).all()
    with pytest.raises(ValueError, match="`output` holds 1 elements"):
        torch.ops.oxccl.all_gather_(torch.ones(1), torch.ones(2), name)
    with pytest.raises(RuntimeError, match="nobody"):
        torch.ops.oxccl.all_reduce_(grid, "nobody")


@job(3)
def test_they_keep_their_place_among_other_calls_and_groups(rank, size):
    pair, values = dist.new_group([0, 1]), torch.ones(1 << 20)
    for _ in range(2):
        dist.all_reduce(values, async_op=True)
        torch.ops.oxccl.all_reduce_(values, dist.group.WORLD.group_name)
        if rank < 2:
            torch.ops.oxccl.all_reduce_(values.div_(2), pair.group_name)
    assert (values == 81).all()


@job(2)
def test_a_group_of_another_backend_or_in_a_debugging_wrapper(rank, size):
    check_sums(dist.new_group(backend="gloo").group_name, rank, size)
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    check_sums(dist.new_group().group_name, rank, size)


def test_a_name_that_is_used_again_means_the_new_group():
    def body(rank, size):
        for members, place, store in (2, rank, "both"), (1, 0, rank):
            dist.init_process_group("oxccl", f"file://{folder}/{store}", None, members, place)
            group = dist.group.WORLD
            assert group.group_name == "0"
            check_sums("0", place, members)
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        assert fork(2, body) == [0, 0]


@job(2)
def test_under_torch_compile(rank, size):
    name = dist.group.WORLD.group_name

    # It does all but generate code, which takes half a minute with OXCCL_TEST_COMPILER=inductor.
    @torch.compile(fullgraph=True, backend=os.environ.get("OXCCL_TEST_COMPILER", "aot_eager"))
    def layer(values):
        doubled = values * 2
        torch.ops.oxccl.all_reduce_(doubled, name)
        torch.ops.oxccl.reduce_scatter_(part := values.new_empty(len(values) // 2), doubled, name)
        torch.ops.oxccl.all_gather_(whole := torch.empty_like(values), part + rank, name)
        # Only rank 0 uses this sum, but all must take part.
        torch.ops.oxccl.all_reduce_(last := values + rank, name)
        return whole + (last - 3 if rank == 0 else 0)

    for count in 2, 6:
        assert layer(torch.ones(count)).tolist() == [8] * (count // 2) + [9] * (count // 2)
