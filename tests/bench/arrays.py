"""compare.c for Python: times oxccl's NumPy interface beside mpi4py, in the same processes.

usage: arrays.py OPERATION ROUNDS BYTES...

Rank 0 prints one line a round, in nanoseconds:
    bytes  0  0  mpi  heap  library  copy
The zeros stand for a cache line's latency, which Python is too slow to measure.
"""

import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI

import oxccl

BACK_TO_BACK_BYTES = 1024
WARMED_BYTES = 1 << 20
TUNING_CALLS, TUNING_BYTES = 400, 1 << 29
ROUND_NS = 1.5e6

mpi = MPI.COMM_WORLD
world = oxccl.Communicator.join(mpi.bcast(str(uuid.uuid4())), mpi.rank, mpi.size)

# Each takes an input, an output and a root.
Entry = Callable[[Any, Any, int], object]

# MPI's call, oxccl's, and whether the input and the output have a block for each rank.
OPERATIONS: dict[str, tuple[Entry, Entry, bool, bool]] = {
    "all_reduce": (
        lambda a, b, _: mpi.Allreduce(a, b),
        lambda a, b, _: world.all_reduce(a, b),
        False,
        False,
    ),
    "reduce": (
        lambda a, b, root: mpi.Reduce(a, b, root=root),
        lambda a, b, root: world.reduce(a, b, root=root),
        False,
        False,
    ),
    "broadcast": (
        lambda _, b, root: mpi.Bcast(b, root),
        lambda _, b, root: world.broadcast(b, root=root),
        False,
        False,
    ),
    "all_gather": (
        lambda a, b, _: mpi.Allgather(a, b),
        lambda a, b, _: world.all_gather(a, b),
        False,
        True,
    ),
    "reduce_scatter": (
        lambda a, b, _: mpi.Reduce_scatter_block(a, b),
        lambda a, b, _: world.reduce_scatter(a, b),
        True,
        False,
    ),
    "all_to_all": (
        lambda a, b, _: mpi.Alltoall(a, b),
        lambda a, b, _: world.all_to_all(a, b),
        True,
        True,
    ),
    "scatter": (
        lambda a, b, root: mpi.Scatter(a, b, root),
        lambda a, b, root: world.scatter(a, b, root=root),
        True,
        False,
    ),
}


@dataclass
class Contender:
    entry: Entry
    input: Any
    output: Any

    def result(self, root: int) -> Any:
        self.output[:] = 0
        self.input[:] = np.arange(len(self.input)) % 251 + 7 * mpi.rank
        self.entry(self.input, self.output, root)
        return self.output.copy()

    def time(self, calls: int, batch: int) -> float:
        """Nanoseconds a call, each batch on its own slowest rank, with the root rotating."""
        spent, size = [], mpi.size
        for done in range(0, calls, batch):
            self.input.fill(done)
            mpi.Barrier()
            start = time.perf_counter_ns()
            for call in range(done, done + batch):
                self.entry(self.input, self.output, call % size)
            spent.append(time.perf_counter_ns() - start)
            self.output.max()
        return float(np.max(mpi.allgather(spent), axis=0).sum() / calls)


def compare(operation: str, rounds: int, bytes: int) -> None:
    theirs, ours, *wide = OPERATIONS[operation]
    count = max(1, bytes // 4 // (mpi.size if any(wide) else 1))

    def buffers(allocate: Callable[[int, str], Any]) -> list[Any]:
        input, output = (
            np.asarray(allocate(count * (mpi.size if is_wide else 1), "float32"))
            for is_wide in wide
        )
        return [output if operation == "broadcast" else input, output]

    heap = buffers(np.empty)
    contenders = [
        Contender(theirs, *heap),
        Contender(ours, *heap),
        Contender(ours, *buffers(oxccl.empty)),
    ]
    for root in range(mpi.size):
        expected, *results = (contender.result(root) for contender in contenders)
        if not all(np.array_equal(expected, result) for result in results):
            print("oxccl and MPI gave different results", file=sys.stderr)
            mpi.Abort(1)
    contenders.append(Contender(lambda a, b, _: np.copyto(b, a), np.empty_like(heap[1]), heap[1]))

    alone = bytes > BACK_TO_BACK_BYTES
    once = contenders[0].time(mpi.size, 1)
    calls = mpi.size * (1 + int(ROUND_NS / mpi.size / once))
    for contender in contenders if bytes <= WARMED_BYTES else []:
        contender.time(8 * calls, 8 * calls)
    # oxccl chooses its tactics by timing a program's first calls.
    for contender in contenders[1:3] if alone else []:
        contender.time(min(TUNING_CALLS, TUNING_BYTES // bytes), 1)
    for round in range(rounds):
        times = [0.0] * len(contenders)
        for turn in range(len(contenders)):
            which = (round + turn) % len(contenders)
            contenders[which].time(1 + calls // 8, 1)
            times[which] = contenders[which].time(calls, 1 if alone else calls)
        if mpi.rank == 0:
            print(bytes, 0, 0, *times)


if __name__ == "__main__":
    for size in sys.argv[3:]:
        compare(sys.argv[1], int(sys.argv[2]), int(size))
