from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, final

from typing_extensions import Unpack

from ._errors import Error, Kind
from ._types import Array, Op

_Options: TypeAlias = tuple[str, int, str, int, int, bool, float]
_Counts: TypeAlias = Sequence[int] | None
_Result = TypeVar("_Result")
_T = TypeVar("_T")

VERSION: str

def is_normal_end(raised: BaseException | None) -> bool: ...
def leave_all() -> None: ...
def raise_torch_failure(factory: Callable[[str, Kind, int | None], Error]) -> None: ...
def main(arguments: Sequence[str]) -> int: ...

class _Settings(TypedDict, total=False):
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

class Operations(Generic[_Result]):
    """The operations. On a `Communicator` each blocks, and returns its output. On its `queue` each
    returns a `Request`, whose `result()` is that output.
    """
    def all_reduce(self, input: Any, output: Array = None, *, op: Op = "sum") -> _Result:
        """Reduces all ranks' `input` into every rank's `output`.

        With no `output` it works in place. For a number or a JAX array it returns a new one.
        """
    def reduce(self, input: Any, output: Array = None, *, root: int, op: Op = "sum") -> _Result:
        """As `all_reduce` on the `root`. The others only give their `input`, and get None."""
    def broadcast(self, array: Any = None, *, root: int) -> _Result:
        """Copies the `root`'s `array` to every other rank's. For a JAX array it returns a new one.

        If no rank gives an array, it returns the root's object. To send an array to ranks that have
        none, use `objects.broadcast`.
        """
    def all_gather(self, input: Any, output: Array = None, *, counts: _Counts = None) -> _Result:
        """Fills every rank's `output` with all ranks' `input`, which have `counts` elements.

        With no `output` it stacks arrays along a new first axis, or with `counts` lays them end to
        end. For a scalar or any other object it returns a list.
        """
    def reduce_scatter(
        self, input: Array, output: Array = None, *, op: Op = "sum", counts: _Counts = None
    ) -> _Result:
        """Reduces block `i` of all ranks' `input`, of `counts[i]` elements, to rank `i`'s `output`.

        With no `output` it returns a row of `input`'s shape, or a slice if `input` is flat.
        """
    def scatter(self, input: Any = None, output: Array = None, *, root: int) -> _Result:
        """Copies block `i` of the `root`'s `input` to rank `i`'s `output`. Others' `input` is
        ignored.

        If no rank gives an `output`, it returns a row of the root's array, a slice if that is flat,
        or an entry of the root's list of objects.
        """
    def gather(self, input: Any, output: Array = None, *, root: int) -> _Result:
        """Fills the `root`'s `output` with all ranks' `input`. The others get None.

        With no `output` it stacks arrays along a new first axis. For other objects it returns a
        list.
        """
    def all_to_all(
        self,
        input: Any,
        output: Array = None,
        *,
        input_counts: _Counts = None,
        output_counts: _Counts = None,
    ) -> _Result:
        """Copies block `j` of rank `i`'s `input` to block `i` of rank `j`'s `output`.

        With no `output` it returns an array of `input`'s shape, or a flat one of `output_counts`.
        For a list of objects it returns a list.
        """
    def send(self, array: Any, peer: int, *, tag: int = 0) -> _Result:
        """Sends `array`, or any other object, to `peer`, which receives it with the same `tag`."""
    def receive(self, array: Array = None, peer: int | None = None, *, tag: int = 0) -> _Result:
        """Fills `array` with the oldest message that has this `tag`, from `peer` or else from any
        rank. The message must have the array's type and size.

        With no `array` it returns an object, which must have been sent as one.
        """
    def barrier(self) -> _Result:
        """Ends when every rank has called it."""

@final
class Queued(Operations[Request]):
    """A communicator's operations, which return at once and go on in the background."""
    def receive_any(self, array: Array, *, tag: int = 0) -> Request:
        """Receives from any rank. The request's `source` then says which."""

@final
class Communicator(Operations[Any]):
    """One rank of a group of processes or threads. All make the same collectives in one order.

    A call releases the GIL to wait. Ctrl-C ends it, and aborts the communicator. What is not an
    array travels as a pickle, so the ranks must trust each other.
    """
    @staticmethod
    def from_env(**settings: Unpack[_Settings]) -> Communicator:
        """Joins the job that `oxccl run`, `torchrun`, `mpirun` or Slurm started."""
    @staticmethod
    def join(id: str, rank: int, size: int, **settings: Unpack[_Settings]) -> Communicator:
        """Joins the `size` processes or threads of this host and user that give the same `id`."""
    @staticmethod
    def join_master(
        address: str, port: int, rank: int, size: int, **settings: Unpack[_Settings]
    ) -> Communicator:
        """Joins the ranks, on any hosts, that connect to rank 0's `address` and `port`."""
    @staticmethod
    def local(size: int, **settings: Unpack[_Settings]) -> list[Communicator]:
        """Makes every rank of a new communicator, for the threads of this process."""
    def split(self, color: int, key: int = 0) -> Communicator:
        """Makes a communicator for each `color`, in order of `key`. All ranks must call this."""
    @property
    def rank(self) -> int:
        """This rank's number, from 0."""
    @property
    def size(self) -> int:
        """The number of ranks."""
    @property
    def name(self) -> str:
        """What errors call this communicator."""
    @property
    def queue(self) -> Queued:
        """The same operations, which return a `Request` at once."""
    @property
    def objects(self) -> Objects:
        """The same operations on any Python objects, arrays included."""
    def scan(self, input: Any, output: Array = None, *, op: Op = "sum") -> Any:
        """Reduces the `input` of ranks 0 to `r`, in rank order, into rank `r`'s `output`.

        With no `output` it returns a new array, or for a number a number.
        """
    def exclusive_scan(self, input: Any, output: Array = None, *, op: Op = "sum") -> Any:
        """As `scan`, of the ranks before `r`. Rank 0's `output` is left alone, and with no `output`
        it gets None.
        """
    def receive_any(self, array: Array, *, tag: int = 0) -> int:
        """Receives from any rank, and returns that rank."""
    def probe(self, peer: int | None = None, *, tag: int | None = None) -> MessageInfo:
        """Waits for a message from `peer` with `tag`, and says what it is, but leaves it for a
        receive. None stands for any peer, or any tag.
        """
    def try_probe(self, peer: int | None = None, *, tag: int | None = None) -> MessageInfo | None:
        """As `probe`, but returns None if no such message has come."""
    def set_timeout(self, seconds: float) -> None:
        """Changes how long this rank's calls may go without progress."""
    def flight_record(self) -> str | None:
        """A table of the calls that each rank has reached."""
    def abort(self, reason: str = "its caller asked") -> None:
        """Fails the communicator on every rank. Any thread can call this."""
    def close(self) -> None:
        """Finishes queued collectives and sends, gives queued receives a second, and leaves.

        It raises a failure that no call or request has, such as that of a queued call.
        """
    def __enter__(self) -> Communicator: ...
    def __exit__(
        self, kind: object, raised: BaseException | None, traceback: object, /
    ) -> None: ...

@final
class Objects:
    """A communicator's operations on any Python objects, arrays included. They are mpi4py's methods
    in lower case.

    Objects travel as pickles, and loading a pickle can run any code. So the ranks must trust each
    other.
    """
    def broadcast(self, value: _T | None = None, *, root: int) -> _T:
        """Returns the `root`'s `value` on every rank. The others' is ignored."""
    def all_gather(self, value: _T) -> list[_T]:
        """Returns a list of every rank's `value`."""
    def gather(self, value: _T, *, root: int) -> list[_T] | None:
        """Returns a list of every rank's `value` on the `root`, and None on the others."""
    def scatter(self, values: Iterable[_T] | None = None, *, root: int) -> _T:
        """Returns entry `i` of the `root`'s `values` on rank `i`. The others' are ignored."""
    def all_to_all(self, values: Iterable[_T]) -> list[_T]:
        """Returns a list whose entry `j` on rank `i` is entry `i` of rank `j`'s `values`."""
    def all_reduce(self, value: _T, *, op: Op | Callable[[_T, _T], _T] = "sum") -> _T:
        """Returns the reduction of every rank's `value`, in rank order. `op` names one of Python's
        operators, or is a function of two values.
        """
    def reduce(self, value: _T, *, root: int, op: Op | Callable[[_T, _T], _T] = "sum") -> _T | None:
        """As `all_reduce` on the `root`. It returns None on the others."""
    def scan(self, value: _T, *, op: Op | Callable[[_T, _T], _T] = "sum") -> _T:
        """Returns the reduction of the `value` of ranks 0 to `r` on rank `r`."""
    def exclusive_scan(self, value: _T, *, op: Op | Callable[[_T, _T], _T] = "sum") -> _T | None:
        """Returns the reduction of the `value` of the ranks before `r` on rank `r`, and None on
        rank 0.
        """
    def send(self, value: object, peer: int, *, tag: int = 0) -> None:
        """Sends `value` to `peer`. A pickle of over 2 KiB may wait for its receive."""
    def queue_send(self, value: object, peer: int, *, tag: int = 0) -> Request:
        """As `send`, but returns at once. Later changes to `value` are not sent."""
    def receive(self, peer: int | None = None, *, tag: int = 0) -> Any:
        """Returns the oldest object with this `tag` from `peer`, or from any rank."""
    def queue_receive(self, peer: int | None = None, *, tag: int = 0) -> Request:
        """As `receive`, but returns at once. The request's `result()` is the object."""

@final
class MessageInfo:
    """What a probe has found. `receive(peer=info.source, tag=info.tag)` takes the message."""
    @property
    def source(self) -> int:
        """The rank that sent it."""
    @property
    def tag(self) -> int:
        """The tag that it was sent with."""
    @property
    def dtype(self) -> str:
        """The name of its elements' type: "object" for a pickle, and NumPy's "V1" for a type that
        moves as bytes.
        """
    @property
    def count(self) -> int:
        """Its length in elements of `dtype`, or a pickle's in bytes."""
    @property
    def nbytes(self) -> int:
        """Its length in bytes."""

@final
class Request:
    """A call that goes on in the background. Leave its arrays alone until it has ended."""
    @property
    def source(self) -> int | None:
        """The sender of a finished receive from any rank, and otherwise None."""
    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the call, and raises its error. Returns False if `timeout` seconds pass first,
        and the call then goes on, as it does after Ctrl-C.
        """
    def result(self) -> Any:
        """Waits for the call, and returns its output as the blocking call does."""
    def set_timeout(self, seconds: float) -> None:
        """Gives this call a timeout of its own, longer or shorter than its communicator's."""
    def cancel(self) -> bool:
        """Takes back a receive that no message has matched, and says whether it did. `wait` then
        raises an error of kind "cancelled", and the communicator is as it was.
        """
    def done(self) -> bool:
        """Does a little of the work, and says whether the call has ended, well or badly."""
    def add_done_callback(self, callback: Callable[[Request], object]) -> None:
        """Calls `callback` with this request once it has ended: now if it has, and otherwise on a
        thread of the library's.
        """

@final
class Memory:
    def __new__(cls, shape: Sequence[int], dtype: str) -> Memory: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...

@final
class Group:
    def __new__(cls, options: _Options) -> Group: ...
    @staticmethod
    def instance(options: _Options | None) -> Group: ...
    @staticmethod
    def local_host_ip(nodes: Sequence[str], own: Sequence[str]) -> str: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    def abort(self, reason: str) -> None: ...
    def close(self) -> None: ...
    def all_gather(self, inputs: Sequence[object], output: object) -> None: ...
    def all_reduce(self, tensors: Sequence[object], op: str) -> None: ...
    def broadcast(self, tensors: Sequence[object]) -> None: ...
