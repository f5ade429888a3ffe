"""Compares oxccl with the fastest MPI in each cell. docs/performance.md gives the method."""

import argparse
import json
import math
import os
import platform
import random
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import report
from cells import CROWDED, OPERATIONS, SEVEN, TCP, Round, cells, parse
from peers import OVER_TCP, PEERS, ROOT, Peer


def sizes(seed: int, largest: int) -> list[int]:
    """Every second power of two from 8 B, and a size drawn from between each two of those."""
    draw = random.Random(seed)
    powers = [1 << exponent for exponent in range(3, int(math.log2(largest)) + 1, 2)]
    between = [4 * round(power * 4 ** draw.uniform(0.15, 0.85) / 4) for power in powers[:-1]]
    # A power of two may flatter either side, so at least half of the sizes are not one.
    between.append(4 * round(largest * draw.uniform(0.6, 0.9) / 4))
    return sorted({*powers, *(size + 4 * (size.bit_count() == 1) for size in between)})


def contests(args: argparse.Namespace) -> Iterator[tuple[int, str | None, list[Peer]]]:
    """Each number of ranks and setting to run, with its peers."""
    # Intel MPI is built for x86-64 alone.
    usable = [peer for peer in PEERS if peer.name != "intel" or platform.machine() == "x86_64"]
    chosen = [peer for peer in usable if not args.peers or peer.name in args.peers]
    if "shm" in args.transports:
        for ranks in args.ranks:
            # Only Open MPI yields a core that another rank needs.
            yield (ranks, CROWDED, PEERS[:1]) if is_crowded(ranks) else (ranks, None, chosen)
    if "tcp" in args.transports:
        yield min(args.ranks), TCP, [OVER_TCP]


def is_crowded(ranks: int) -> bool:
    return ranks > len(os.sched_getaffinity(0))


def measure(args: argparse.Namespace) -> Iterator[Round]:
    wanted = args.sizes or sizes(args.seed, 128 << 20)
    for ranks, setting, peers in contests(args):
        for peer in peers:
            peer.install()
            peer.build()
        for operation in args.operations or (SEVEN if setting else OPERATIONS):
            # A mix is many calls, on a part of the buffer each.
            most = {"barrier": min(wanted), "mix": 8 << 20}.get(operation, math.inf)
            arguments = [operation, args.rounds, *(size for size in wanted if size <= most)]
            # Peers take turns, so that each meets the cores in both placements.
            for peer in peers * args.passes:
                print(f"{operation}, {ranks} ranks: {peer.name}", file=sys.stderr)
                output = peer.run(ranks, is_crowded(ranks), arguments)
                yield from parse(output, ranks, setting, operation, peer.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4, 6, 8])
    parser.add_argument("--transports", nargs="+", choices=["shm", "tcp"], default=["shm", "tcp"])
    parser.add_argument("--peers", nargs="+", choices=[peer.name for peer in PEERS])
    parser.add_argument("--passes", type=int, default=2, help="runs under each peer")
    parser.add_argument("--rounds", type=int, default=4, help="rounds a size in each run")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", help="in bytes, in place of the sweep")
    parser.add_argument("--out", type=Path, default=ROOT / "target" / "bench", help="a folder")
    parser.add_argument("--add", action="store_true", help="keep the rounds already in --out")
    args = parser.parse_args()

    print(f"Speed-up over the fastest MPI in each cell; seed {args.seed}")
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "rounds.jsonl").open("a+" if args.add else "w+", buffering=1) as log:
        for one in measure(args):
            print(json.dumps(asdict(one)), file=log)
        log.seek(0)
        results = cells(Round(**json.loads(line)) for line in log)
    report.tables(results)
    report.summaries(results)
    report.plot(results, args.out / "speed-up.svg")


if __name__ == "__main__":
    main()
