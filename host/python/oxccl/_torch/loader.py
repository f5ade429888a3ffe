"""Loads the adapter, and makes backends with it."""

import atexit
import ctypes
import threading
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.fx
from torch._C import _distributed_c10d as c10d

import oxccl_torch  # noqa: F401

from .. import _native
from . import build, errors, versions
from .versions import CPU, MILLISECOND

_lock = threading.Lock()
_kept: list[object] = []
"""What the adapter calls back, once it is loaded."""


class _Raiser(dist.Work):
    """The adapter waits for this in order to raise a failure as a Python exception."""

    def wait(self, timeout: timedelta) -> None:
        _native.raise_torch_failure(errors.error)


def load() -> None:
    """Defines `torch.ops.oxccl`."""
    with _lock, torch._C._DisableTorchDispatch():
        if _kept:
            return
        # The adapter's calls of the library are bound to the extension module's functions.
        ctypes.CDLL(_native.__file__, ctypes.RTLD_GLOBAL)
        with build.adapter() as path:
            try:
                torch.ops.load_library(str(path))
            except OSError as error:
                advice = "Delete it, and run `oxccl build-torch` with a compiler that suits PyTorch"
                cause = f"could not load {path}: {error.__cause__ or error}. {advice}"
                raise errors.error(cause, "system", None) from None
        torch.ops.oxccl._set_raiser((raiser := _Raiser()).boxed())
        library = torch.library.Library("oxccl", "IMPL")
        library.impl("_connect_gloo", _connect_gloo, "CompositeExplicitAutograd")
        # `torch.compile` would drop a call whose result only other ranks use.
        for name in "all_reduce_", "all_gather_", "reduce_scatter_":
            torch.fx.node.has_side_effect(getattr(torch.ops.oxccl, name).default)
        versions.fill_gaps()
        # `oxccl_torch` does this later, after the program's own handlers have used their groups.
        atexit.unregister(_native.leave_all)
        _kept.extend([raiser, library])


def join(
    store: dist.Store, name: str, rank: int, size: int, timeout: timedelta, is_gloo: bool = False
) -> c10d.Backend:
    """Waits for the other ranks, and returns the backend. Errors call it `name`."""
    try:
        load()
        carrier = dist.ProcessGroup(store, rank, size)
        python_store = versions.boxed_store(store) if is_gloo else None
        with torch._C._DisableTorchDispatch():
            milliseconds = -(-timeout // MILLISECOND)
            torch.ops.oxccl._join(carrier.boxed(), name, milliseconds, is_gloo, python_store)
    except BaseException:
        # A group's keys are named by a count of tries, which PyTorch resets only when it destroys
        # the default group. This rank's next try must have the name of the others' first.
        if not dist.is_initialized():
            dist.distributed_c10d._world.group_count = 0
        raise
    return carrier._get_backend(CPU)


def _connect_gloo(boxed: object, python_store: object, timeout_ms: int) -> None:
    """Registers the real Gloo in a group that has no backend, for tensors on other devices."""
    carrier = dist.ProcessGroup.unbox(boxed)
    store = dist.PrefixStore("gloo", versions.store_of(carrier, python_store))
    real = c10d.ProcessGroupGloo.real
    gloo = real(store, carrier.rank(), carrier.size(), timeout_ms * MILLISECOND)
    carrier._register_backend(CPU, dist.ProcessGroup.BackendType.GLOO, gloo)
