"""The group that an inference server's schedulers gather through, with MindIE's rules."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import NamedTuple

from ._errors import ArgumentError, Error
from ._native import Group, is_normal_end
from ._types import Array, OpName


class GroupOptions(NamedTuple):
    """Where a group's master listens, and this rank's place in the group."""

    master_address: str
    master_port: int
    local_address: str
    """The address that peers reach this rank at. If empty, that of its route to the master."""
    rank: int
    world_size: int
    is_master: bool
    """Whether this rank listens at the master's address. Exactly one does, whatever its rank."""
    timeout: float = 120.0


class ProcessGroup:
    """Blocking calls on lists of arrays of one shape. Calls from several threads take turns."""

    def __init__(self, options: GroupOptions | Group) -> None:
        self._group = options if isinstance(options, Group) else Group(options)
        self.rank, self.size = self._group.rank, self._group.size

    @classmethod
    def instance(cls, options: GroupOptions | None = None) -> ProcessGroup:
        """The process's group. Only the `options` of the first call that succeeds count."""
        return cls(Group.instance(options))

    @staticmethod
    def local_host_ip(nodes: Sequence[str], own: Sequence[str]) -> str:
        """The first of the `nodes`' addresses that is one of this host's `own`."""
        return Group.local_host_ip(nodes, own)

    def all_gather(self, inputs: Sequence[Array], output: Array = None) -> list[list[Array]]:
        """Gathers k `inputs` into k equal lists, whose entry r*k + j is input j of rank r.

        The entries are the rows of `output`: by default a new tensor or NumPy array.
        """
        first = _first(inputs, "inputs")
        if output is None:
            shape = (len(inputs) * self.size, *first.shape)
            if hasattr(first, "new_empty"):
                output = first.new_empty(shape)
            else:
                numpy = importlib.import_module("numpy")
                output = numpy.empty(shape, numpy.asarray(first).dtype)
        self._group.all_gather(inputs, output)
        rows = list(output)
        return [rows.copy() for _ in inputs]

    def all_reduce(self, tensors: Sequence[Array], op: OpName = "sum") -> None:
        """Replaces each of every rank's `tensors` with the reduction of them all."""
        _first(tensors, "tensors")
        self._group.all_reduce(tensors, op)

    def broadcast(self, tensors: Sequence[Array]) -> None:
        """Copies the master's first tensor to each of every rank's `tensors`."""
        _first(tensors, "tensors")
        self._group.broadcast(tensors)

    def abort(self, reason: str = "its caller asked") -> None:
        """Fails the group on every rank, and ends any call. Any thread can call this."""
        self._group.abort(reason)

    def close(self) -> None:
        """Waits for other threads' calls, leaves, and raises a mismatch that no call has."""
        self._group.close()

    def __enter__(self) -> ProcessGroup:
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        with contextlib.nullcontext() if is_normal_end(raised) else contextlib.suppress(Error):
            self.close()


def _first(arrays: Sequence[Array], name: str) -> Array:
    """The first of `arrays`, which must all have its shape."""
    shapes = {tuple(getattr(array, "shape", ())) for array in arrays}
    if len(shapes) != 1:
        raise ArgumentError(f"`{name}` must hold arrays of one shape, but has {sorted(shapes)}")
    return arrays[0]
