"""Compares oxccl with the fastest MPI at each size. docs/performance.md gives the method."""

import argparse
import math
import os
import platform
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean, median

from peers import OVER_TCP, PEERS, Peer

OPERATIONS = "all_reduce reduce broadcast all_gather reduce_scatter all_to_all scatter".split()

# A line crosses in about 60 ns between cores that share a cache, and in about 250 ns otherwise.
SHARED_CACHE_NS = 130
NEAR, FAR, CROWDED = "cores share a cache", "cores share no cache", "more ranks than cores"

# A cell needs this many rounds of one kind with every peer.
FEWEST_ROUNDS = 3


# What is timed beside MPI, in the order that compare.c prints.
CONTENDERS = ["Rust heap", "Rust library", "C heap", "C library"]

# Nanoseconds a call: MPI's, then each contender's.
Round = list[float]


@dataclass(frozen=True)
class Cell:
    """One size. Each speed-up is over the peer that the contender leads by least."""

    size: int
    peer: str
    rounds: int
    mpi_ns: float
    rust_ns: float
    c_extra_ns: float
    speed_ups: list[float]


# By kind of round, then size, then peer.
Rounds = dict[str, dict[int, dict[str, list[Round]]]]


def sizes(seed: int, largest: int) -> list[int]:
    """Every second power of two from 8 B, and a size drawn from between each two of those."""
    draw = random.Random(seed)
    powers = [1 << exponent for exponent in range(3, int(math.log2(largest)) + 1, 2)]
    between = [4 * round(power * 4 ** draw.uniform(0.15, 0.85) / 4) for power in powers[:-1]]
    # A power of two may flatter either side, so at least half of the sizes are not one.
    between.append(4 * round(largest * draw.uniform(0.6, 0.9) / 4))
    return sorted({*powers, *(size + 4 * (size.bit_count() == 1) for size in between)})


def parse(output: str, crowded: bool) -> Iterator[tuple[str, int, Round]]:
    """The rounds that one run printed, but for those during which the cores moved."""
    for line in output.splitlines():
        size, before, after, *times = (float(field) for field in line.split())
        kinds = {NEAR if latency < SHARED_CACHE_NS else FAR for latency in (before, after)}
        if len(kinds) == 1:
            yield CROWDED if crowded else kinds.pop(), int(size), times


def cell(size: int, by_peer: dict[str, list[Round]]) -> Cell:
    def speed_up(peer: str, column: int) -> float:
        return median(times[0] / times[column] for times in by_peer[peer])

    fastest = min(by_peer, key=lambda peer: speed_up(peer, 1))
    rounds = by_peer[fastest]
    return Cell(
        size,
        fastest,
        len(rounds),
        mpi_ns=median(times[0] for times in rounds),
        rust_ns=median(times[1] for times in rounds),
        c_extra_ns=median(times[3] - times[1] for each in by_peer.values() for times in each),
        speed_ups=[min(speed_up(peer, column) for peer in by_peer) for column in (1, 2, 3, 4)],
    )


def report(title: str, cells: list[Cell], wanted: int) -> None:
    print(f"\n{title} ({len(cells)} of {wanted} sizes)")
    names = "".join(f"{name:>13}" for name in CONTENDERS)
    print(f"     bytes     peer rounds      MPI us     Rust us  C adds, ns{names}")
    for c in cells:
        times = f"{c.mpi_ns / 1e3:11.3f} {c.rust_ns / 1e3:11.3f} {c.c_extra_ns:11.0f}"
        speed_ups = "".join(f"{speed_up:12.2f}x" for speed_up in c.speed_ups)
        print(f"{c.size:10} {c.peer:>8} {c.rounds:6} {times}{speed_ups}")
    for column, name in enumerate(CONTENDERS):
        mean = geometric_mean(c.speed_ups[column] for c in cells)
        worst, size = min((c.speed_ups[column], c.size) for c in cells)
        print(f"{name}: {mean:.2f}x as a geometric mean; worst {worst:.2f}x at {size} B")


def compare(operation: str, peers: list[Peer], crowded: bool, args: argparse.Namespace) -> None:
    wanted = args.sizes or sizes(args.seed, 128 << 20)
    rounds: Rounds = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    # Peers take turns, so that each meets the cores in both placements.
    for number in range(1, args.passes + 1):
        for peer in peers:
            print(f"{operation}: pass {number} of {args.passes}, {peer.name}", file=sys.stderr)
            output = peer.run(args.ranks, crowded, [operation, args.rounds, *wanted])
            for kind, size, one in parse(output, crowded):
                rounds[kind][size][peer.name].append(one)
    for kind, by_size in sorted(rounds.items()):
        cells = [
            cell(size, by_peer)
            for size, by_peer in sorted(by_size.items())
            if all(len(by_peer[peer.name]) >= FEWEST_ROUNDS for peer in peers)
        ]
        if cells:
            report(f"{operation}, f32, {args.ranks} ranks, {kind}", cells, len(wanted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=["all_reduce"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--peers", nargs="+", choices=[peer.name for peer in PEERS])
    parser.add_argument("--tcp", action="store_true", help="over loopback, against Open MPI")
    parser.add_argument("--passes", type=int, default=4, help="runs under each peer")
    parser.add_argument("--rounds", type=int, default=5, help="rounds a size in each run")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", help="in bytes, in place of the sweep")
    args = parser.parse_args()

    crowded = args.ranks > len(os.sched_getaffinity(0))
    # Only Open MPI yields a core that another rank needs, and Intel MPI is built for x86-64 alone.
    everywhere = ["openmpi", "mpich"] + ["intel"] * (platform.machine() == "x86_64")
    names = args.peers or (["openmpi"] if crowded else everywhere)
    peers = [OVER_TCP] if args.tcp else [peer for peer in PEERS if peer.name in names]
    for peer in peers:
        peer.install()
        peer.build()
    rivals = ", ".join(peer.name for peer in peers) + ", over TCP" * args.tcp
    print(f"Speed-up over the fastest of {rivals}; seed {args.seed}")
    for operation in args.operations:
        compare(operation, peers, crowded, args)


if __name__ == "__main__":
    main()
