"""Times the PyTorch backend beside Gloo, and beside a backend that does nothing."""

import argparse
import math
import time
from copy import deepcopy
from functools import partial
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oxccl
from cells import FAR, NEAR
from harness import (
    Call,
    Harness,
    Round,
    main,
    median_time,
    placed,
    report,
    report_cells,
    sizes,
    speed_up,
)

Group = Any
OPERATIONS = ["all_reduce", "broadcast", "all_gather", "reduce_scatter"]


def operation(
    name: str, size: int, groups: list[Group]
) -> tuple[list[list[Call]], torch.Tensor, torch.Tensor]:
    """Each group's calls, and their input and output, of which the longer has `size` bytes."""
    block, whole = torch.zeros(size // 8), torch.zeros(size // 4)
    table: dict[str, tuple[Any, list[Any], torch.Tensor, torch.Tensor]] = {
        "all_reduce": (dist.all_reduce, [(whole,)], whole, whole),
        "broadcast": (dist.broadcast, [(whole, 0), (whole, 1)], whole, whole),
        "all_gather": (dist.all_gather_single, [(whole, block)], block, whole),
        "reduce_scatter": (dist.reduce_scatter_single, [(block, whole)], whole, block),
    }
    function, arguments, input, output = table[name]
    return [[partial(function, *one, group=g) for one in arguments] for g in groups], input, output


def beside(backend: str) -> list[Group]:
    return [dist.new_group(backend=name) for name in (backend, "oxccl")]


def collectives(harness: Harness, options: argparse.Namespace) -> None:
    groups = beside("gloo")

    def cell(name: str, size: int) -> list[Round]:
        return harness.cell(*operation(name, size, groups), options.rounds)

    report("\ntorch.distributed: Gloo / oxccl")
    report_cells({n: {name: cell(name, n) for name in OPERATIONS} for n in sizes(8, options.seed)})


def nothing(exchanges: bool, store: dist.Store, rank: int, size: int, _timeout: object) -> object:
    group = dist.ProcessGroup(store, rank, size)
    torch.ops.harness.do_nothing(group.boxed(), exchanges)
    return group._get_backend(torch.device("cpu"))


def overhead(harness: Harness, options: argparse.Namespace) -> None:
    groups = [*beside("nothing"), dist.new_group(backend="exchange")]
    report("\n8 B, in us: a native backend that does nothing, what oxccl adds to that, and what")
    report("one that only exchanges a cache line adds")
    for name in OPERATIONS:
        contenders, input, output = operation(name, 8, groups)
        # A difference needs many rounds, since the cores' speed drifts by more than it.
        turns = [harness.turn(calls, input, output) for calls in contenders]
        rounds = harness.rounds(turns, 20 * options.rounds)
        for placement in NEAR, FAR:
            if chosen := placed(rounds, placement):
                ours, least = (median(r.times[i] - r.times[0] for r in chosen) for i in (1, 2))
                times = f"{median_time(chosen, 0):.2f}, +{ours:.2f}, +{least:.2f}"
                report(f"{name}, {placement}: {times}, in {len(chosen)} rounds")


def training(harness: Harness, options: argparse.Namespace) -> None:
    torch.manual_seed(dist.get_rank())
    network = nn.Sequential(*(m for _ in range(6) for m in (nn.Linear(1024, 1024), nn.ReLU())))
    batch, groups = torch.randn(16, 1024), beside("gloo")
    models = [DistributedDataParallel(deepcopy(network), process_group=g) for g in groups]

    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    steps = [partial(step, model, torch.optim.SGD(model.parameters(), 0.1)) for model in models]
    turns = [partial(harness.back_to_back, [step] * 4) for step in steps]
    rounds = harness.rounds(turns, 1 + options.rounds)[1:]
    weights = zip(*(model.parameters() for model in models), strict=True)
    assert all(torch.equal(*pair) for pair in weights), "the backends trained different models"
    gloo, ours = (median_time(rounds, contender) / 1000 for contender in (0, 1))
    report(f"\nDDP step: Gloo {gloo:.1f} ms, oxccl {ours:.1f} ms, speed-up {speed_up(rounds):.2f}")


def waiting(harness: Harness, _: argparse.Namespace) -> None:
    """What rank 1's process spends, while rank 0 sleeps between its broadcasts."""
    world, tensor, array = oxccl.Communicator.from_env(), torch.zeros(1), bytearray(4)
    idle = dist.new_group(backend="nothing")
    # After a sleep the caches are cold, so PyTorch's own part of a call costs far more than usual.
    cases: list[tuple[str, float, Call]] = [
        ("PyTorch", 5.0, lambda: dist.broadcast(tensor, 0)),
        ("PyTorch", 0.01, lambda: dist.broadcast(tensor, 0)),
        ("a sleep and no backend", 0.01, lambda: dist.broadcast(tensor, 0, idle)),
        ("a Communicator", 0.01, lambda: world.broadcast(array, root=0)),
    ]
    for name, gap, call in cases:
        call()
        harness.barrier()
        start, used = time.perf_counter(), time.process_time()
        for _call in range(math.ceil(2 / gap)):
            if dist.get_rank() == 0 or "sleep" in name:
                time.sleep(gap)
            call()
        share = (time.process_time() - used) / (time.perf_counter() - start)
        dist.broadcast(tensor.fill_(share), 1)
        report(f"waiting {gap} s at a time, through {name}: {tensor.item():.2%} of a core")
    world.close()


if __name__ == "__main__":
    dist.Backend.register_backend("nothing", partial(nothing, False), devices=["cpu"])
    dist.Backend.register_backend("exchange", partial(nothing, True), devices=["cpu"])
    # Gloo's thread wakes every 10 ms, so the parts that would count it come first.
    main(__doc__, [waiting, overhead, collectives, training])
