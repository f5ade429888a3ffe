"""Each method that PyTorch calls, as calls on a queue.

A call that is not asynchronous ends before it returns, and has no `Work`. The busiest methods are
flat, because each Python call within one costs as much as a small collective.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._native import Request
from . import rendezvous, sparse
from .errors import ArgumentError, Error
from .work import Message, Work

T = TypeVar("T")
Options = Any

# By the operator's hash, which is quicker to get than its number.
_OPS = {
    hash(dist.ReduceOp(op)): name
    for op, name in [
        (dist.ReduceOp.SUM, "sum"),
        (dist.ReduceOp.AVG, "avg"),
        (dist.ReduceOp.PRODUCT, "prod"),
        (dist.ReduceOp.MIN, "min"),
        (dist.ReduceOp.MAX, "max"),
        (dist.ReduceOp.BAND, "bit_and"),
        (dist.ReduceOp.BOR, "bit_or"),
        (dist.ReduceOp.BXOR, "bit_xor"),
    ]
}

# With TORCH_DISTRIBUTED_DEBUG=DETAIL, PyTorch wraps a backend and lets its Python half be freed.
_in_use: set[Backend] = set()


def _only(items: Sequence[T]) -> T:
    if len(items) != 1:
        raise ArgumentError(
            f"a rank brings one tensor or list to a call, but this has {len(items)}"
        )
    return items[0]


def _pairs(inputs: list[Tensor], outputs: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
    if len(inputs) != len(outputs):
        raise ArgumentError(f"there are {len(inputs)} inputs but {len(outputs)} outputs")
    return list(zip(inputs, outputs, strict=True))


def _counts(tensor: Tensor, splits: list[int], name: str, size: int) -> list[int]:
    """The elements in each rank's rows of `tensor`."""
    rows = tensor.shape[0] if tensor.dim() else 1
    splits = splits or [rows // size] * size
    if sum(splits) != rows:
        raise ArgumentError(f"all_to_all: `{name}` has {rows} rows, but is split into {splits}")
    return [split * tensor.shape[1:].numel() for split in splits]


class Backend(c10d.Backend):
    # In PyTorch 2.14, reading one of these that a subclass lacks recurses until the stack ends.
    supports_coalescing = supports_reconfigure = supports_shrinking = False
    supports_splitting = supports_time_estimate = supports_window = False

    def __init__(self, group: c10d._DistributedBackendOptions, _options: object) -> None:
        rank, size, timeout = group.group_rank, group.group_size, group.timeout.total_seconds()
        super().__init__(rank, size)
        name = f"group {group.group_id}"[:60]
        self._queue = rendezvous.join(group.store, name, rank, size, timeout)
        self._call = self._queue.call
        self._options = c10d.Backend.Options("oxccl", group.timeout)
        _in_use.add(self)

    def _work(self, request: Request | None, outputs: list[Any], opts: Options) -> Work | None:
        return Work(self._queue, request, outputs) if opts.asyncOp else None

    def _reduce(
        self, name: str, input: Any, output: Tensor, opts: Options, root: int = 0
    ) -> Request | None:
        op = opts.reduceOp
        op = _OPS.get(hash(op)) or float(op.factor)
        try:
            request: Request | None = self._call(
                name, input, output, opts.asyncOp, op, root, timeout=opts.timeout
            )
        except ArgumentError:
            # Looking for this first would slow every other call.
            if not (output.is_sparse and name == "all_reduce"):
                raise
        else:
            return request
        sparse.all_reduce(self._queue, output, op, opts.timeout)
        return None

    # Reductions

    def allreduce(self, tensors: list[Tensor], opts: Options) -> Work | None:
        tensor = tensors[0] if len(tensors) == 1 else _only(tensors)
        if not opts.asyncOp:
            try:
                op = _OPS[hash(opts.reduceOp)]
                self._call("all_reduce", tensor, tensor, False, op, timeout=opts.timeout)
                return None
            except (KeyError, ArgumentError):
                pass  # Nothing has happened, and the general way may yet serve it.
        return self._work(self._reduce("all_reduce", tensor, tensor, opts), tensors, opts)

    allreduce_sparse = allreduce

    def reduce(self, tensors: list[Tensor], opts: Options) -> Work | None:
        tensor = _only(tensors)
        request = self._reduce("reduce", tensor, tensor, opts, opts.rootRank)
        return self._work(request, tensors, opts)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options
    ) -> Work | None:
        request = self._reduce("reduce_scatter", _only(inputs), _only(outputs), opts)
        return self._work(request, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Options) -> Work | None:
        if not opts.asyncOp:
            try:
                op = _OPS[hash(opts.reduceOp)]
                self._call("reduce_scatter", input, output, False, op, timeout=opts.timeout)
                return None
            except (KeyError, ArgumentError):
                pass  # As in `allreduce`.
        return self._work(self._reduce("reduce_scatter", input, output, opts), [output], opts)

    # Moves

    def broadcast(self, tensors: list[Tensor], opts: Options) -> Work | None:
        tensor = tensors[0] if len(tensors) == 1 else _only(tensors)
        request = self._call(
            "broadcast", None, tensor, opts.asyncOp, None, opts.rootRank, timeout=opts.timeout
        )
        return request and self._work(request, tensors, opts)

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options
    ) -> Work | None:
        request = self._call(
            "all_gather", _only(inputs), _only(outputs), opts.asyncOp, timeout=opts.timeout
        )
        return request and self._work(request, outputs[0], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Options) -> Work | None:
        request = self._call("all_gather", input, output, opts.asyncOp, timeout=opts.timeout)
        return request and self._work(request, [output], opts)

    def gather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options
    ) -> Work | None:
        output = _only(outputs or [[]])
        request = self._call(
            "gather", _only(inputs), output, opts.asyncOp, None, opts.rootRank, timeout=opts.timeout
        )
        return self._work(request, output, opts)

    def scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: Options
    ) -> Work | None:
        input = _only(inputs or [[]])
        request = self._call(
            "scatter",
            input,
            _only(outputs),
            opts.asyncOp,
            None,
            opts.rootRank,
            timeout=opts.timeout,
        )
        return self._work(request, outputs, opts)

    def alltoall(self, outputs: list[Tensor], inputs: list[Tensor], opts: Options) -> Work | None:
        request = self._call("all_to_all", inputs, outputs, opts.asyncOp, timeout=opts.timeout)
        return self._work(request, outputs, opts)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, received: list[int], sent: list[int], opts: Options
    ) -> Work | None:
        size = self._queue.size
        counts = _counts(input, sent, "input", size), _counts(output, received, "output", size)
        request = self._call(
            "all_to_all", input, output, opts.asyncOp, None, 0, 0, *counts, timeout=opts.timeout
        )
        return self._work(request, [output], opts)

    # Coalesced forms. A call is cheaper than a copy, and collectives end in order, so each tensor
    # gets a call and the last stands for all.

    def allreduce_coalesced(self, tensors: list[Tensor], opts: Options) -> Work | None:
        return self._reduce_each("all_reduce", tensors, tensors, opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options
    ) -> Work | None:
        return self._reduce_each("reduce_scatter", inputs, outputs, opts)

    def _reduce_each(
        self, name: str, inputs: list[Tensor], outputs: list[Tensor], opts: Options
    ) -> Work | None:
        request = None
        for input, output in _pairs(inputs, outputs):
            request = self._reduce(name, input, output, opts)
        return self._work(request, outputs, opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: Options
    ) -> Work | None:
        request = None
        for input, output in _pairs(inputs, outputs):
            request = self._call("all_gather", input, output, opts.asyncOp, timeout=opts.timeout)
        return self._work(request, outputs, opts)

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: Options
    ) -> Work | None:
        sizes = [input.numel() for input in inputs]
        for rank, tensors in enumerate(outputs):
            if (found := [tensor.numel() for tensor in tensors]) != sizes:
                raise ArgumentError(f"all_gather: rank {rank}'s outputs hold {found}, not {sizes}")
        request = self._call("all_gather", inputs, outputs, opts.asyncOp, timeout=opts.timeout)
        return self._work(request, outputs, opts)

    # Messages

    def send(self, tensors: list[Tensor], peer: int, tag: int) -> Work:
        return Message(
            self._queue, self._call("send", _only(tensors), None, True, None, peer, tag), tensors
        )

    def recv(self, tensors: list[Tensor], peer: int | None, tag: int) -> Work:
        request = self._call("receive", None, _only(tensors), True, None, peer, tag)
        return Message(self._queue, request, tensors, source=peer)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self.recv(tensors, None, tag)

    # Barriers

    def barrier(self, opts: Options) -> Work | None:
        request = self._call("barrier", None, None, opts.asyncOp, timeout=opts.timeout)
        return self._work(request, [], opts)

    def monitored_barrier(self, opts: Options, _wait_all_ranks: bool = False) -> None:
        """Every barrier is monitored: its error names all the ranks that did not come."""
        try:
            self._call("barrier", None, None, False, timeout=opts.timeout)
        except Error as error:
            culprit = "A rank" if error.rank is None else f"Rank {error.rank}"
            message = f"{culprit} failed to pass monitoredBarrier: {error}"
            raise Error(message, error.kind, error.rank) from None

    # The group's life

    def getBackendName(self) -> str:
        return "oxccl"

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        self._queue.set_timeout(timeout.total_seconds())
        self._options._timeout = timeout

    def _get_sequence_number_for_group(self) -> int:
        return self._queue.calls

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0, so there is nothing to agree on."""

    def abort(self) -> None:
        self._queue.abort("its process group was aborted")
        self._queue.close(False)
        _in_use.discard(self)

    def shutdown(self) -> None:
        _in_use.discard(self)
        self._queue.close(True)
