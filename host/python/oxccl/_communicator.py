"""A rank's handle on its group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack

from ._errors import error
from ._exit import closed_at_exit, is_normal_end
from ._native import Config, Queue, Request

Array: TypeAlias = Any
"""Anything on the CPU with the buffer protocol or DLPack. A list of them counts as one, end to end.
Where an argument holds a block for each rank, a list has an entry for each."""


class PremulSum(float):
    """A sum in which this rank's elements are first multiplied by this number."""


OpName: TypeAlias = Literal["sum", "prod", "max", "min", "avg", "bit_and", "bit_or", "bit_xor"]
Op: TypeAlias = OpName | PremulSum
Counts: TypeAlias = Sequence[int] | None
Result = TypeVar("Result", None, Request)


class Settings(TypedDict, total=False):
    name: str
    """What errors call the communicator. By default "world"."""
    timeout: float
    """Seconds that a call may go without progress. By default `HCCL_EXEC_TIMEOUT`, or 1800."""
    join_timeout: float
    """Seconds to wait for the other ranks to join. By default `HCCL_CONNECT_TIMEOUT`, or 120."""
    determinism: Literal["false", "true", "strict"]
    """With "strict", sums keep rank order across hosts too. By default `HCCL_DETERMINISTIC`."""
    algorithm: str
    """A template to force on the operations that it serves. By default `OXCCL_ALGORITHM`."""
    hccl_algo: str
    """The algorithms between hosts, in the form of `HCCL_ALGO`, which gives the rest."""


class Operations(Generic[Result]):
    """The operations, which block on a `Communicator` and return a `Request` on its `queue`."""

    def __init__(self, queue: Queue, is_queued: bool) -> None:
        self._call: Callable[..., Result] = queue.call
        self._is_queued = is_queued

    def all_reduce(self, input: Array, output: Array = None, *, op: Op = "sum") -> Result:
        """Reduces all ranks' `input` into every rank's `output`, or in place."""
        output = input if output is None else output
        return self._call("all_reduce", input, output, self._is_queued, op)

    def reduce(self, input: Array, output: Array = None, *, root: int, op: Op = "sum") -> Result:
        """Reduces all ranks' `input` into the `root`'s `output`, or in place there."""
        output = input if output is None else output
        return self._call("reduce", input, output, self._is_queued, op, root)

    def broadcast(self, array: Array, *, root: int) -> Result:
        """Copies the `root`'s `array` to every other rank's."""
        return self._call("broadcast", None, array, self._is_queued, None, root)

    def all_gather(self, input: Array, output: Array, *, counts: Counts = None) -> Result:
        """Fills every rank's `output` with all ranks' `input`, which have `counts` elements."""
        return self._call("all_gather", input, output, self._is_queued, None, 0, 0, None, counts)

    def reduce_scatter(
        self, input: Array, output: Array, *, op: Op = "sum", counts: Counts = None
    ) -> Result:
        """Reduces block `i` of all ranks' `input`, of `counts[i]` elements, to rank `i`."""
        return self._call("reduce_scatter", input, output, self._is_queued, op, 0, 0, counts)

    def scatter(self, input: Array, output: Array, *, root: int) -> Result:
        """Copies block `i` of the `root`'s `input` to rank `i`. Others' `input` may be None."""
        return self._call("scatter", input, output, self._is_queued, None, root)

    def gather(self, input: Array, output: Array = None, *, root: int) -> Result:
        """Fills the `root`'s `output` with all ranks' `input`. Others need no `output`."""
        return self._call("gather", input, output, self._is_queued, None, root)

    def all_to_all(
        self,
        input: Array,
        output: Array,
        *,
        input_counts: Counts = None,
        output_counts: Counts = None,
    ) -> Result:
        """Copies block `j` of rank `i`'s `input` to block `i` of rank `j`'s `output`."""
        counts = input_counts, output_counts
        return self._call("all_to_all", input, output, self._is_queued, None, 0, 0, *counts)

    def send(self, array: Array, peer: int, *, tag: int = 0) -> Result:
        """Sends `array` to `peer`, which receives it with the same `tag`, type and size."""
        return self._call("send", array, None, self._is_queued, None, peer, tag)

    def receive(self, array: Array, peer: int, *, tag: int = 0) -> Result:
        """Fills `array` with the oldest message from `peer` that has this `tag`."""
        return self._call("receive", None, array, self._is_queued, None, peer, tag)

    def barrier(self) -> Result:
        """Ends when every rank has called it."""
        return self._call("barrier", None, None, self._is_queued)


class Queued(Operations[Request]):
    """A communicator's operations, which return at once and go on in the background."""

    def receive_any(self, array: Array, *, tag: int = 0) -> Request:
        """Receives from any rank. The request's `source` then says which."""
        return self._call("receive", None, array, True, None, None, tag)


class Communicator(Operations[None]):
    """One rank of a group of processes or threads. All make the same collectives in one order.

    A blocking call releases the GIL. Ctrl-C ends it, and aborts the communicator.
    """

    def __init__(self, queue: Queue) -> None:
        super().__init__(queue, False)
        self._queue = closed_at_exit(queue)
        self.rank, self.size, self.name = queue.rank, queue.size, queue.name
        self.queue = Queued(queue, True)

    @classmethod
    def from_env(cls, **settings: Unpack[Settings]) -> Self:
        """Joins the job that `oxccl run`, `torchrun`, `mpirun` or Slurm started."""
        return cls(Config(error, **settings).launched())

    @classmethod
    def join(cls, id: str, rank: int, size: int, **settings: Unpack[Settings]) -> Self:
        """Joins the `size` processes or threads of this host and user that give the same `id`."""
        return cls(Config(error, **settings).join(id, rank, size))

    @classmethod
    def join_master(
        cls, address: str, port: int, rank: int, size: int, **settings: Unpack[Settings]
    ) -> Self:
        """Joins the ranks, on any hosts, that connect to rank 0's `address` and `port`."""
        return cls(Config(error, **settings).join_master(address, port, rank, size))

    @classmethod
    def local(cls, size: int, **settings: Unpack[Settings]) -> list[Self]:
        """Makes every rank of a new communicator, for the threads of this process."""
        return [cls(queue) for queue in Config(error, **settings).local(size)]

    def receive_any(self, array: Array, *, tag: int = 0) -> int:
        """Receives from any rank, and returns that rank."""
        request = self.queue.receive_any(array, tag=tag)
        self._finish(request)
        assert request.source is not None
        return request.source

    def _finish(self, request: Request) -> None:
        try:
            request.wait()
        finally:
            if not request.done():
                self.abort("a blocking call was interrupted")

    def split(self, color: int, key: int = 0) -> Self:
        """Makes a communicator for each `color`, in order of `key`. All ranks must call this."""
        # The split itself cannot be interrupted, so the waiting is done here.
        self._queue.call("barrier", None, None, False, step_of="split")
        return type(self)(self._queue.split(color, key))

    def set_timeout(self, seconds: float) -> None:
        """Changes how long this rank's calls may go without progress."""
        self._queue.set_timeout(seconds)

    def flight_record(self) -> str | None:
        """A table of the calls that each rank has reached."""
        return self._queue.flight_record()

    def abort(self, reason: str = "its caller asked") -> None:
        """Fails the communicator on every rank. Any thread can call this."""
        self._queue.abort(reason)

    def close(self) -> None:
        """Finishes queued collectives and sends, gives queued receives a second, and leaves.

        It raises a failure that no call or request has, such as that of a queued call.
        """
        self._queue.close(True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        if raised is not None and not isinstance(raised, SystemExit):
            self._queue.note_exception()
        self._queue.close(is_normal_end(raised))

    def __repr__(self) -> str:
        return f"<oxccl.Communicator {self.name!r}, rank {self.rank} of {self.size}>"
