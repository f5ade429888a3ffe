"""The method of the PyTorch benchmarks: two ranks time the contenders in alternating short rounds.

Run it alone to compile its native part.
"""

import argparse
import ctypes
import math
import mmap
import os
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter_ns

import torch
import torch.distributed as dist

from cells import FAR, FEWEST_ROUNDS, NEAR, SHARED_CACHE_NS

SOURCE = Path(__file__).resolve().with_name("harness.cpp")
LIBRARY = SOURCE.parents[2] / "target/bench/libharness.so"
BACK_TO_BACK_BYTES = 1024
TURN_US = 2000
LONGEST = 32 << 20

Call = Callable[[], object]
# Takes one turn, and gives this rank's microseconds for each step of it.
Turn = Callable[[], list[float]]


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def sizes(shortest: int, seed: int) -> list[int]:
    """Sixteen sizes in bytes, spread evenly on a log scale. Ten are random, and six powers of 2."""
    generator, low, high = random.Random(seed), math.log2(shortest), math.log2(LONGEST)
    step = (high - low) / 15

    def size(index: int) -> int:
        if index % 3 == 0:
            return 1 << round(low + step * index)
        return 8 * math.ceil(2 ** (low + step * (index + generator.uniform(-0.4, 0.4))) / 8)

    return [size(index) for index in range(16)]


def slowest(times: list[float]) -> list[float]:
    tensor = torch.tensor(times, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return list(tensor.tolist())


@dataclass(frozen=True)
class Round:
    # `NEAR` or `FAR`, or nothing if the cores moved during the round.
    placement: str | None
    # Each contender's microseconds a step.
    times: list[float]


def median_time(rounds: list[Round], contender: int) -> float:
    return median(one.times[contender] for one in rounds)


def speed_up(rounds: list[Round], contender: int = 1) -> float:
    """Over the first contender."""
    return median(one.times[0] / one.times[contender] for one in rounds)


def placed(rounds: list[Round], placement: str) -> list[Round]:
    """The rounds with that placement of the cores, if there are enough."""
    chosen = [one for one in rounds if one.placement == placement]
    return chosen if len(chosen) >= FEWEST_ROUNDS else []


def report_cells(table: dict[int, dict[str, list[Round]]]) -> None:
    """Prints the peer's time, oxccl's and the speed-up, for each size and column."""
    columns = list(next(iter(table.values())))
    for placement in NEAR, FAR:
        report(f"\n{placement}\n| Bytes | {' | '.join(columns)} |\n|--:|{'--:|' * len(columns)}")
        ratios: dict[str, list[float]] = {name: [] for name in columns}
        for size, row in table.items():
            line = f"| {size:,} |"
            for name in columns:
                if rounds := placed(row[name], placement):
                    ratios[name].append(speed_up(rounds))
                    line += f" {median_time(rounds, 0):,.1f} / {median_time(rounds, 1):,.1f} us"
                    line += f" = {ratios[name][-1]:.2f}"
                line += " |"
            report(line)
        ratios["all"] = [ratio for column in ratios.values() for ratio in column]
        for name, column in ratios.items():
            if column:
                mean, worst = geometric_mean(column), min(column)
                report(f"{name}: {len(column)} cells, geometric mean {mean:.2f}, worst {worst:.2f}")


class Harness:
    """Joins the default group, and keeps the ranks in step without it."""

    def __init__(self) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        torch.ops.load_library(LIBRARY)
        dist.init_process_group("oxccl")
        assert dist.get_world_size() == 2, "the PyTorch benchmarks take two ranks"

        with tempfile.NamedTemporaryFile(dir="/dev/shm") as own:
            own.truncate(mmap.PAGESIZE)
            path = [own.name]
            dist.broadcast_object_list(path)
            with open(path[0], "r+b") as file:
                self.counters = ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), 0))
            dist.barrier()
        native = ctypes.CDLL(str(LIBRARY))
        native.attach(ctypes.byref(self.counters), dist.get_rank())
        self.barrier, self.line_latency = native.barrier, native.line_latency

    def rounds(self, turns: Sequence[Turn], count: int) -> list[Round]:
        """Each step counts as its slower rank's time. Each round, another contender goes first."""
        rounds = []
        for first in range(count):
            times, before = [0.0] * len(turns), self.line_latency()
            for which in ((first + offset) % len(turns) for offset in range(len(turns))):
                steps = slowest(turns[which]())
                times[which] = sum(steps) / len(steps)
            latencies = slowest([before, self.line_latency()])
            kinds = {NEAR if latency < SHARED_CACHE_NS else FAR for latency in latencies}
            rounds.append(Round(kinds.pop() if len(kinds) == 1 else None, times))
        return rounds

    def back_to_back(self, calls: list[Call]) -> list[float]:
        self.barrier()
        start = perf_counter_ns()
        for call in calls:
            call()
        return [(perf_counter_ns() - start) / 1000 / len(calls)]

    def alone(self, input: torch.Tensor, output: torch.Tensor, calls: list[Call]) -> list[float]:
        """Times each call, with the input rewritten before it and the output read after it."""
        times, words = [], output.view(torch.int32)
        for number, call in enumerate(calls):
            input.fill_(number)
            self.barrier()
            start = perf_counter_ns()
            call()
            times.append((perf_counter_ns() - start) / 1000)
            words.max()
        return times

    def turn(self, calls: list[Call], input: torch.Tensor, output: torch.Tensor) -> Turn:
        """A turn that repeats `calls` for about `TURN_US`, after a quarter as long to warm up."""
        is_short = max(input.nbytes, output.nbytes) <= BACK_TO_BACK_BYTES
        measure = self.back_to_back if is_short else partial(self.alone, input, output)
        once = min(min(slowest(measure(calls))) for _ in range(3))
        # Rewriting and reading take microseconds too.
        repeats = math.ceil(TURN_US / len(calls) / (once if is_short else once + 10))

        def turn() -> list[float]:
            measure(calls * math.ceil(repeats / 4))
            return measure(calls * repeats)

        return turn

    def cell(
        self, contenders: list[list[Call]], input: torch.Tensor, output: torch.Tensor, count: int
    ) -> list[Round]:
        """Checks that the contenders' calls agree, and times them."""
        for calls in zip(*contenders, strict=True):
            results = []
            for call in calls:
                output.zero_()
                # Small whole numbers, whose sums every type holds exactly.
                input.copy_(torch.arange(len(input)) % 101 + 7 * dist.get_rank())
                call()
                results.append(output.clone())
            assert all(torch.equal(results[0], other) for other in results[1:]), calls
        input.zero_()
        return self.rounds([self.turn(calls, input, output) for calls in contenders], count)


def main(description: str, parts: list[Callable[[Harness, argparse.Namespace], None]]) -> None:
    names = [part.__name__ for part in parts]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=8, help="more give steadier figures")
    parser.add_argument("--seed", type=int, default=0, help="chooses the random sizes")
    options, harness = parser.parse_args(), Harness()
    for part in parts:
        if part.__name__ in options.parts:
            part(harness, options)
    dist.destroy_process_group()


if __name__ == "__main__":
    from oxccl._torch import build

    LIBRARY.parent.mkdir(exist_ok=True)
    build.compile(SOURCE, LIBRARY)
