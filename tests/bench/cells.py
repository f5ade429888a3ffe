"""Turns timed rounds into cells: one operation at one size, against the fastest peer there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

SEVEN = "all_reduce reduce broadcast all_gather reduce_scatter all_to_all scatter".split()
OTHERS = "gather all_gather_v reduce_scatter_v all_to_all_v barrier ping_pong".split()
IN_PLACE = "all_reduce_in_place reduce_in_place all_gather_in_place".split()
OPERATIONS = [*SEVEN, *OTHERS, *IN_PLACE, "mix"]

# A line crosses in about 60 ns between cores that share a cache, and in about 250 ns otherwise.
SHARED_CACHE_NS = 130
NEAR, FAR = "cores share a cache", "cores share no cache"
CROWDED, TCP = "more ranks than cores", "loopback TCP"
PYTHON = "from Python, beside mpi4py"

# A cell needs this many rounds of one kind with every peer.
FEWEST_ROUNDS = 3


def contenders(setting: str) -> list[str]:
    """What is timed beside MPI, in the order that it is printed."""
    interfaces = ["Python"] if setting == PYTHON else ["Rust", "C"]
    return [f"{interface} {memory}" for interface in interfaces for memory in ("heap", "library")]


@dataclass(frozen=True)
class Round:
    """One turn of every contender beside one peer. Times are nanoseconds a call."""

    ranks: int
    setting: str
    operation: str
    size: int
    peer: str
    line: float
    mpi: float
    ours: list[float]
    copy: float


@dataclass(frozen=True)
class Cell:
    """Each speed-up is over the peer that the contender leads by least."""

    ranks: int
    setting: str
    operation: str
    size: int
    peer: str
    rounds: int
    mpi_ns: float
    ours_ns: list[float]
    # What the hardware takes for one cache line between cores, or one copy of the output.
    limit_ns: float
    speed_ups: list[float]


def parse(
    output: str, ranks: int, setting: str | None, operation: str, peer: str
) -> Iterator[Round]:
    """The rounds that one run printed. With no `setting`, the cores' distance decides it."""
    for text in output.splitlines():
        size, before, after, mpi, *ours, copy = (float(field) for field in text.split())
        kinds = {setting or (NEAR if line < SHARED_CACHE_NS else FAR) for line in (before, after)}
        # Otherwise the cores moved during the round.
        if len(kinds) == 1:
            yield Round(ranks, kinds.pop(), operation, int(size), peer, before, mpi, ours, copy)


def cell(by_peer: dict[str, list[Round]]) -> Cell:
    def speed_up(peer: str, column: int) -> float:
        return median(one.mpi / one.ours[column] for one in by_peer[peer])

    fastest = min(by_peer, key=lambda peer: speed_up(peer, 0))
    rounds = by_peer[fastest]
    first = rounds[0]
    columns = range(len(first.ours))
    return Cell(
        first.ranks,
        first.setting,
        first.operation,
        first.size,
        fastest,
        len(rounds),
        mpi_ns=median(one.mpi for one in rounds),
        ours_ns=[median(one.ours[column] for one in rounds) for column in columns],
        limit_ns=median(max(one.line, one.copy) for one in rounds),
        speed_ups=[min(speed_up(peer, column) for peer in by_peer) for column in columns],
    )


def part(setting: str) -> str:
    """The two placements of the cores come from the same runs."""
    return NEAR if setting == FAR else setting


def cells(rounds: Iterable[Round]) -> list[Cell]:
    """Those that have enough rounds with every peer that ran in their setting."""
    table: dict[tuple[int, str, int, int], dict[str, list[Round]]]
    table = defaultdict(lambda: defaultdict(list))
    peers: dict[tuple[int, str], set[str]] = defaultdict(set)
    for one in rounds:
        table[one.ranks, one.setting, OPERATIONS.index(one.operation), one.size][one.peer].append(
            one
        )
        peers[one.ranks, part(one.setting)].add(one.peer)
    return [
        cell(by_peer)
        for (ranks, setting, _, _), by_peer in sorted(table.items())
        if all(len(by_peer[peer]) >= FEWEST_ROUNDS for peer in peers[ranks, part(setting)])
    ]
