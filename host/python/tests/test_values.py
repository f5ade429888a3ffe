"""No wrong value in silence, whatever a tensor's layout or type."""

import itertools
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor

import oxccl
from jobs import job
from versions import (
    IS_RECENT,
    all_gather_single,
    premul_sum,
)

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


@pytest.fixture(params=["shm", "tcp"])
def net(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OXCCL_PRETEND_HOSTS", "1" if request.param == "tcp" else "")


def pair() -> list[oxccl.Communicator]:
    return oxccl.Communicator.local(2, timeout=60)


LAYOUTS: dict[str, Callable[[], Any]] = {
    "contiguous": lambda: torch.ones(4, 4),
    "transposed": lambda: torch.ones(4, 4).t(),
    "list": lambda: [torch.ones(3), torch.ones(5)],
    "float8": lambda: torch.ones(4).to(torch.float8_e4m3fn),
    "conjugated": lambda: torch.ones(4, dtype=torch.cfloat).conj(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_queued_calls_see_the_results_of_those_before(net: None, layout: str) -> None:
    # Rank 0 has queued all its calls before the first can end.
    arrays, last = [LAYOUTS[layout]() for _ in range(2)], []
    for world, array in zip(pair(), arrays, strict=True):
        world.queue.all_reduce(array)
        world.queue.broadcast(array, root=0)
        world.queue.all_reduce(array, op=oxccl.PremulSum(2))
        last.append(world.queue.all_reduce(array))
    assert all(request.wait() for request in last)
    for array in arrays:
        assert all(part.cfloat().eq(16).all() for part in array)


@job(2)
def test_asynchronous_work_keeps_its_order(rank: int, size: int) -> None:
    image, found = torch.ones(2, 2, 2, 2).to(memory_format=torch.channels_last), torch.zeros(16)
    if rank == 1:
        dist.recv(torch.zeros(1), 0)
    dist.all_reduce(image, async_op=True)
    dist.all_reduce(image, premul_sum(2.0), async_op=True)
    work = dist.reduce_scatter(found, [image, image], async_op=True)
    if rank == 0:
        dist.send(torch.zeros(1), 1)
    work.wait()
    assert (found == 16).all()


LAZY: dict[str, Callable[[Tensor], Tensor]] = {
    "conjugated": lambda numbers: numbers.conj(),
    "imaginary": lambda numbers: numbers.conj().imag,
    "column": lambda numbers: numbers.conj().imag[:, None],
    "one": lambda numbers: numbers.conj().imag[:1],
    "negated": lambda numbers: torch._neg_view(numbers),
    "both": lambda numbers: torch._neg_view(numbers.conj()),
    "integers": lambda numbers: torch._neg_view(numbers.imag.long() * 128),
}


@pytest.mark.parametrize("kind", LAZY)
def test_lazy_views_give_and_take_the_values_that_they_show(kind: str) -> None:
    def lazy() -> Tensor:
        return LAZY[kind](torch.tensor([1 + 2j, 3 - 4j]))

    shown, (first, second) = lazy().clone(), pair()
    views, plain = [lazy(), lazy()], shown.clone()
    first.queue.all_reduce(views[0])
    second.all_reduce(plain)
    first.queue.broadcast(views[1], root=1)
    second.broadcast(3 * shown, root=1)
    first.close()
    assert plain.equal(2 * shown) and views[0].equal(2 * shown) and views[1].equal(3 * shown)


def test_types_and_operators_that_differ_never_match(net: None) -> None:
    def fail(field: str, *calls: Callable[[oxccl.Communicator], oxccl.Request]) -> None:
        worlds = pair()
        for request in [call(world) for world, call in zip(worlds, calls, strict=True)]:
            with pytest.raises(oxccl.Error, match=f"ranks disagree about the {field}"):
                request.wait()

    def reduce(dtype: torch.dtype, op: Any) -> Callable[[oxccl.Communicator], oxccl.Request]:
        count = 2 if dtype.is_complex else 4
        return lambda world: world.queue.all_reduce(torch.zeros(count, dtype=dtype), op=op)

    def gather(dtype: torch.dtype) -> Callable[[oxccl.Communicator], oxccl.Request]:
        own, both = (torch.zeros(n, dtype=torch.uint8).view(dtype) for n in (16, 32))
        return lambda world: world.queue.all_gather(own, both)

    floats, one = (
        [*FLOAT8, torch.half, torch.bfloat16, torch.float, torch.cfloat],
        oxccl.PremulSum(1),
    )
    for a, b in itertools.combinations(floats, 2):
        fail("data type", reduce(a, one), reduce(b, one))
        fail("data type", gather(a), gather(b))
    for dtype in floats:
        fail("reduce op.*premul_sum", reduce(dtype, "sum"), reduce(dtype, one))
    fail("data type", reduce(FLOAT8[0], "sum"), reduce(torch.float, "sum"))


def test_a_message_keeps_its_type_while_it_waits_for_its_receive(net: None) -> None:
    (sender, receiver), number, found = pair(), torch.tensor([1 + 2j]), torch.zeros(1).cfloat()
    for tag in 0, 1:
        sender.queue.send(number, 1, tag=tag)
    sender.queue.send(torch.ones(1), 1, tag=2)
    receiver.receive(torch.zeros(1), 0, tag=2)
    receiver.receive(found, 0, tag=0)
    assert found == number
    with pytest.raises(oxccl.Error, match=r"data type.*complex64"):
        receiver.receive(torch.zeros(2), 0, tag=1)


def test_a_split_does_not_match_a_barrier() -> None:
    first, second = pair()
    first.queue.barrier()
    with pytest.raises(oxccl.Error, match="barrier for a split"):
        second.split(0)


@job(2)
def test_a_sparse_sum_does_not_match_a_gather(rank: int, size: int) -> None:
    with pytest.raises(dist.DistBackendError, match="all_gather for a sparse sum"):
        if rank == 0:
            dist.all_reduce(torch.ones(4).to_sparse())
        else:
            all_gather_single(torch.zeros(6).long(), torch.tensor([4, 1, 4]))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_is_rounded_as_pytorch_rounds_it(dtype: torch.dtype) -> None:
    (first, second), numbers = pair(), torch.arange(256).to(torch.uint8).view(dtype)
    a, b = numbers.repeat(256), numbers.repeat_interleave(256)
    ops: list[tuple[Any, Tensor]] = [
        ("sum", a.float() + b.float()),
        ("prod", a.float() * b.float()),
        (oxccl.PremulSum(0.3), a.float() * 0.3 + b.float() * 0.3),
    ]
    for op, exact in ops:
        first.queue.all_reduce(a, torch.empty_like(a), op=op)
        second.all_reduce(b, found := torch.empty_like(b), op=op)
        # Older versions overflow to NaN in this type, which has no infinity.
        saturates = dtype == torch.float8_e4m3fn and not IS_RECENT
        expected = (exact.clamp(-448, 448) if saturates else exact).to(dtype)
        is_same = found.view(torch.uint8) == expected.view(torch.uint8)
        assert (is_same | found.float().isnan() & expected.float().isnan()).all()


@job(2)
def test_flushing_denormals_changes_no_result(rank: int, size: int) -> None:
    tiny = torch.tensor([8], dtype=torch.int32).view(torch.float)
    sparse = torch.sparse_coo_tensor([[0]], tiny, check_invariants=False)
    assert torch.set_flush_denormal(True)
    dist.all_reduce(sparse)
    assert sparse._values().view(torch.int32).tolist() == [16]
    for op, bits in (dist.ReduceOp.SUM, 16), (premul_sum(0.5), 8):
        dist.all_reduce((tiny := torch.full((99,), 8, dtype=torch.int32)).view(torch.float), op)
        assert (tiny == bits).all()
