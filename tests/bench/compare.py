"""Compares oxccl with the fastest MPI in each cell. docs/performance.md gives the method."""

import argparse
import json
import math
import os
import platform
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import report
from cells import (
    CROWDED,
    FAR,
    FEWEST_ROUNDS,
    NEAR,
    OPERATIONS,
    PYTHON,
    SEVEN,
    TCP,
    Round,
    cells,
    parse,
)
from peers import OVER_TCP, PEERS, ROOT, Peer

ARRAYS = Path(__file__).with_name("arrays.py")
PARTS = ["shm", "tcp", "python"]


def sizes(seed: int, largest: int) -> list[int]:
    """Every second power of two from 8 B, and a size drawn from between each two of those."""
    draw = random.Random(seed)
    powers = [1 << exponent for exponent in range(3, int(math.log2(largest)) + 1, 2)]
    between = [4 * round(power * 4 ** draw.uniform(0.15, 0.85) / 4) for power in powers[:-1]]
    # A power of two may flatter either side, so at least half of the sizes are not one.
    between.append(4 * round(largest * draw.uniform(0.6, 0.9) / 4))
    return sorted({*powers, *(size + 4 * (size.bit_count() == 1) for size in between)})


@dataclass(frozen=True)
class Contest:
    """One part of the matrix. With no `setting`, the cores' distance decides each round's."""

    ranks: int
    setting: str | None
    peers: list[Peer]

    def run(self, peer: Peer, operation: str, rounds: int, sizes: list[int]) -> list[Round]:
        program = [sys.executable, ARRAYS] if self.setting == PYTHON else [peer.program]
        output = peer.run(self.ranks, is_crowded(self.ranks), [*program, operation, rounds, *sizes])
        return list(parse(output, self.ranks, self.setting, operation, peer.name))

    def current_setting(self) -> str:
        while not self.setting:
            for one in self.run(self.peers[0], "barrier", 1, [8]):
                return one.setting
        return self.setting


def contests(args: argparse.Namespace) -> Iterator[Contest]:
    # Intel MPI is built for x86-64 alone.
    usable = [peer for peer in PEERS if peer.name != "intel" or platform.machine() == "x86_64"]
    chosen = [peer for peer in usable if not args.peers or peer.name in args.peers]
    if "shm" in args.parts:
        for ranks in args.ranks:
            # Only Open MPI yields a core that another rank needs.
            yield (
                Contest(ranks, CROWDED, PEERS[:1])
                if is_crowded(ranks)
                else Contest(ranks, None, chosen)
            )
    if "tcp" in args.parts:
        yield Contest(min(args.ranks), TCP, [OVER_TCP])
    if "python" in args.parts:
        yield Contest(2, PYTHON, chosen)


def is_crowded(ranks: int) -> bool:
    return ranks > len(os.sched_getaffinity(0))


def gaps(
    args: argparse.Namespace, contest: Contest, setting: str, rounds: list[Round]
) -> list[tuple[Peer, str, list[int]]]:
    """The sizes at which each peer and operation still lack rounds."""
    wanted = args.sizes or [size for size in sizes(args.seed, 128 << 20) if size <= args.largest]
    done = Counter(
        (r.peer, r.operation, r.size)
        for r in rounds
        if (r.ranks, r.setting) == (contest.ranks, setting)
    )
    found = []
    for operation in args.operations or (SEVEN if contest.setting else OPERATIONS):
        if setting == PYTHON and operation not in SEVEN:
            continue
        # A mix is many calls, on a part of the buffer each.
        most = {"barrier": min(wanted), "mix": 8 << 20}.get(operation, math.inf)
        for peer in contest.peers:
            lacking = [
                s for s in wanted if s <= most and done[peer.name, operation, s] < rounds_at(s)
            ]
            if lacking:
                found.append((peer, operation, lacking))
    return found


def rounds_at(size: int) -> int:
    """A round of long calls takes seconds, and is steadier."""
    return FEWEST_ROUNDS * (1 if size > 4 << 20 else 2)


def measure(args: argparse.Namespace, contest: Contest, rounds: list[Round]) -> Iterator[Round]:
    """Runs until every cell is full in one setting, and for `--patience` longer in the other."""
    for peer in contest.peers:
        peer.install()
        if contest.setting != PYTHON:
            peer.build()
    settings, waited = [contest.setting] if contest.setting else [NEAR, FAR], 0
    while any(gaps(args, contest, setting, rounds) for setting in settings):
        if work := gaps(args, contest, setting := contest.current_setting(), rounds):
            # The emptiest first, so that a long size whose rounds are dropped starves no others.
            peer, operation, lacking = max(work, key=lambda gap: len(gap[2]))
            print(f"{operation}, {contest.ranks} ranks, {setting}: {peer.name}", file=sys.stderr)
            yield from contest.run(peer, operation, FEWEST_ROUNDS, lacking)
        elif (waited := waited + 1) > args.patience:
            return
        else:
            time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3, 4, 6, 8])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--peers", nargs="+", choices=[peer.name for peer in PEERS])
    parser.add_argument(
        "--patience", type=int, default=60, help="seconds to wait for the cores to move"
    )
    parser.add_argument("--largest", type=int, default=128 << 20, help="of the sweep's sizes")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the sizes")
    parser.add_argument("--sizes", type=int, nargs="+", help="in bytes, in place of the sweep")
    parser.add_argument("--out", type=Path, default=ROOT / "target" / "bench", help="a folder")
    parser.add_argument("--add", action="store_true", help="go on from the rounds in --out")
    args = parser.parse_args()

    print(f"Speed-up over the fastest MPI in each cell; seed {args.seed}")
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "rounds.jsonl").open("a+" if args.add else "w+", buffering=1) as log:
        log.seek(0)
        rounds = [Round(**json.loads(line)) for line in log]
        for contest in contests(args):
            for one in measure(args, contest, rounds):
                rounds.append(one)
                print(json.dumps(asdict(one)), file=log)
    results = cells(rounds)
    report.tables(results)
    report.summaries(results)
    report.plot(results, args.out / "speed-up.svg")


if __name__ == "__main__":
    main()
