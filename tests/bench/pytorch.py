"""Times the PyTorch backend beside Gloo: `torchrun --nproc-per-node 2 pytorch.py [PART...]`.

The backends run in the same processes, in alternating rounds. A round's time is the slowest rank's,
and a figure is the median over the rounds. The parts are the functions that `main` lists.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import oxccl

SIZES = [8, 72, 512, 3000, 16 << 10, 100_000, 1 << 20, 5_000_000, 32 << 20]
ROUNDS = 7

Group = Any
Step = Callable[[Group, int], object]


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def rounds(
    groups: list[Group], measure: Callable[[Group], float], count: int = ROUNDS
) -> list[list[float]]:
    """Each group's times in microseconds, after a round to warm up."""
    times = torch.tensor([[measure(group) for group in groups] for _ in range(1 + count)])
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return list((1e6 * times[1:].t()).tolist())


def ratio(slow: list[float], fast: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(slow, fast, strict=True))


def loop(step: Step, calls: int) -> Callable[[Group], float]:
    def measure(group: Group) -> float:
        dist.barrier()
        start = time.perf_counter()
        for call in range(calls):
            step(group, call)
        return (time.perf_counter() - start) / calls

    return measure


def operations(bytes: int) -> dict[str, tuple[Step, torch.Tensor, torch.Tensor]]:
    """Each operation on a larger buffer of `bytes`, with its input and output."""
    size = dist.get_world_size()
    block = torch.zeros(max(1, bytes // 4 // size))
    whole = torch.zeros(size * len(block))
    return {
        "all_reduce": (lambda g, _: dist.all_reduce(whole, group=g), whole, whole),
        "broadcast": (lambda g, call: dist.broadcast(whole, call % size, g), whole, whole),
        "all_gather": (lambda g, _: dist.all_gather_single(whole, block, g), block, whole),
        "reduce_scatter": (
            lambda g, _: dist.reduce_scatter_single(block, whole, group=g),
            whole,
            block,
        ),
    }


def cell(groups: list[Group], bytes: int, name: str) -> list[list[float]]:
    step, input, output = operations(bytes)[name]
    results = []
    for group in groups:
        torch.arange(dist.get_rank(), dist.get_rank() + len(input), out=input).remainder_(251)
        step(group, 1)
        results.append(output.clone())
    assert torch.equal(*results), f"the backends disagree about {name} of {bytes} bytes"
    input.zero_()
    if bytes <= 1024:
        return rounds(groups, loop(step, 200))

    def measure(group: Group) -> float:
        calls, total = max(2, min(40, (32 << 20) // bytes)), 0.0
        for call in range(calls):
            input.fill_(call)
            dist.barrier()
            start = time.perf_counter()
            step(group, call)
            total += time.perf_counter() - start
            output.sum()
        return total / calls

    return rounds(groups, measure)


def collectives(groups: list[Group]) -> None:
    names, ratios = list(operations(8)), []
    report(f"| Bytes | {' | '.join(names)} |\n|--:|{'--:|' * len(names)}")
    for bytes in SIZES:
        line = f"| {bytes:,} |"
        for name in names:
            gloo, ours = cell(groups, bytes, name)
            ratios.append(ratio(gloo, ours))
            line += f" {statistics.median(ours):,.1f} us, {ratios[-1]:.1f}x |"
        report(line)
    report(
        f"Speed-up over Gloo: geometric mean {statistics.geometric_mean(ratios):.1f}, "
        f"arithmetic mean {statistics.mean(ratios):.1f}, worst {min(ratios):.1f}"
    )


class Nothing(torch._C._distributed_c10d.Backend):
    def allreduce(self, *_: object) -> None:
        pass

    broadcast = all_gather_single = reduce_scatter_single = allreduce


def overhead(groups: list[Group]) -> None:
    pair = [dist.new_group(backend="nothing"), groups[1]]
    for name, (step, _, _) in operations(8).items():
        # A difference needs short rounds, since the cores' speed drifts by more than it.
        nothing, ours = rounds(pair, loop(step, 300), 301)
        extra = statistics.median(b - a for a, b in zip(nothing, ours, strict=True))
        report(
            f"{name}: {extra:.2f} us more than the {statistics.median(nothing):.2f} us of nothing"
        )


def models(groups: list[Group]) -> None:
    def network() -> nn.Module:
        return nn.Sequential(*(m for _ in range(6) for m in (nn.Linear(1024, 1024), nn.ReLU())))

    replicas = {group: DistributedDataParallel(network(), process_group=group) for group in groups}
    optimizers = {g: torch.optim.SGD(model.parameters(), lr=1e-3) for g, model in replicas.items()}
    batch = torch.randn(16, 1024)

    def train(group: Group, _: int) -> None:
        optimizers[group].zero_grad()
        replicas[group](batch).square().mean().backward()
        optimizers[group].step()

    hidden = 2048 // dist.get_world_size()
    layers = [(torch.randn(512, hidden) / 32, torch.randn(hidden, 512) / 64) for _ in range(12)]

    def decode(group: Group, _: int) -> None:
        token = torch.ones(1, 512)
        for up, down in layers:
            part = (token @ up).relu() @ down
            dist.all_reduce(part, group=group)
            token = token + part

    for threads in 1, len(os.sched_getaffinity(0)):
        torch.set_num_threads(threads)
        for name, step, calls in ("DDP step", train, 4), ("decode step", decode, 8):
            gloo, ours = rounds(groups, loop(step, calls))
            times = (f"{statistics.median(times) / 1000:.2f} ms" for times in (gloo, ours))
            speed_up = f"{ratio(gloo, ours):.2f}x"
            report(f"{name}, {threads} threads a rank: Gloo {', oxccl '.join(times)}, {speed_up}")
    torch.set_num_threads(1)


def waiting() -> None:
    """What rank 1's process spends, while rank 0 sleeps between its broadcasts."""
    world, tensor, array = oxccl.Communicator.from_env(), torch.zeros(1), bytearray(4)
    nothing = dist.new_group(backend="nothing")
    # After a sleep the caches are cold, so PyTorch's own part of a call costs far more than usual.
    cases: list[tuple[str, float, Callable[[], object]]] = [
        ("PyTorch", 5.0, lambda: dist.broadcast(tensor, 0)),
        ("PyTorch", 0.01, lambda: dist.broadcast(tensor, 0)),
        ("a sleep and no backend", 0.01, lambda: dist.broadcast(tensor, 0, nothing)),
        ("a Communicator", 0.01, lambda: world.broadcast(array, root=0)),
    ]
    for name, gap, call in cases:
        call()
        dist.barrier()
        start, used = time.perf_counter(), time.process_time()
        for _ in range(math.ceil(2 / gap)):
            if dist.get_rank() == 0 or "sleep" in name:
                time.sleep(gap)
            call()
        share = (time.process_time() - used) / (time.perf_counter() - start)
        dist.broadcast(tensor.fill_(share), 1)
        report(f"waiting {gap} s at a time, through {name}: {tensor.item():.2%} of a core")
    world.close()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.Backend.register_backend("nothing", lambda _, r, n, __: Nothing(r, n), devices=["cpu"])
    dist.init_process_group("oxccl")
    parts = {part.__name__: part for part in (collectives, overhead, models)}
    names = sys.argv[1:] or ["waiting", *parts]
    if "waiting" in names:
        # Before Gloo starts, whose thread wakes every 10 ms and would be counted.
        waiting()
    groups = [dist.new_group(backend=backend) for backend in ("gloo", "oxccl")]
    for name in names:
        if name != "waiting":
            parts[name](groups)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
