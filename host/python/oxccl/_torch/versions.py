"""What older versions of PyTorch do for Gloo, but not for a plug-in. Each part is used only where
the version has that gap."""

import functools
import os
import weakref
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .build import VERSION

CPU = torch.device("cpu")
MILLISECOND = timedelta(milliseconds=1)
BackendType = dist.ProcessGroup.BackendType


def fill_gaps() -> None:
    # Only `ProcessGroupGloo` has these, and Python sees the adapter as a plain `Backend`.
    members = {"options": property(_options), "_set_default_timeout": _set_timeout}
    if gloo := getattr(getattr(c10d, "ProcessGroupGloo", None), "real", None):
        members |= {name: vars(gloo)[name] for name in ("create_device", "create_default_device")}
    for name, member in members.items():
        if not hasattr(c10d.Backend, name):
            setattr(c10d.Backend, name, member)
    if VERSION < (2, 14):
        _keep_apart_from_other_plug_ins()
        _set_timeouts_too()
        _keep_calls_in_graphs()
    is_automatic = hasattr(dist.distributed_c10d, "_maybe_attach_flight_recorder")
    if hasattr(c10d, "FlightRecorderHook") and not is_automatic:
        # Gloo records unasked. An entry costs several short calls' time, so "oxccl" does not.
        size = os.getenv("TORCH_FR_BUFFER_SIZE") or os.getenv("TORCH_NCCL_TRACE_BUFFER_SIZE")
        if size and int(size) > 0:
            _record_flights("oxccl", "gloo")
        elif gloo and not size:
            _record_flights("gloo")


def _carrier(backend: c10d.Backend) -> object:
    """A group that holds `backend`, as an operator takes it."""
    if _name(backend) not in ("oxccl", "gloo"):
        raise AttributeError("this backend has no such attribute")
    carrier = dist.ProcessGroup(backend.rank(), backend.size())
    carrier._register_backend(CPU, BackendType.UNDEFINED, getattr(backend, "wrapped_pg", backend))
    return carrier.boxed()


def _options(backend: c10d.Backend) -> Any:
    options = c10d.ProcessGroupGloo._Options()
    options._timeout = torch.ops.oxccl._timeout(_carrier(backend)) * MILLISECOND
    return options


def _set_timeout(backend: c10d.Backend, timeout: timedelta) -> None:
    torch.ops.oxccl._set_timeout(_carrier(backend), timeout // MILLISECOND)


def _set_timeouts_too() -> None:
    """These versions' `_set_pg_timeout` knows only Gloo and NCCL."""
    set_others = dist.distributed_c10d._set_pg_timeout

    @functools.wraps(set_others)
    def set_all(timeout: timedelta, group: Any = None) -> None:
        chosen = dist.group.WORLD if group is None else group
        devices = getattr(chosen, "_device_types", [])
        if CPU in devices and _name(chosen._get_backend(CPU)) == "oxccl":
            _set_timeout(chosen._get_backend(CPU), timeout)
            if len(devices) == 1:
                return
        set_others(timeout, group)

    dist.distributed_c10d._set_pg_timeout = set_all


def _keep_calls_in_graphs() -> None:
    """`torch.compile` wraps an operator that mutates, and these versions then overlook that it has
    a side effect."""
    is_impure = torch.fx.Node.is_impure

    @functools.wraps(is_impure)
    def is_impure_or_collective(node: Any, *arguments: Any, **named: Any) -> Any:
        wrapped = node.args[0] if node.op == "call_function" and node.args else None
        is_ours = isinstance(wrapped, torch._ops.OpOverload) and wrapped.namespace == "oxccl"
        return is_ours or is_impure(node, *arguments, **named)

    torch.fx.Node.is_impure = is_impure_or_collective


def _keep_apart_from_other_plug_ins() -> None:
    """A group keeps one backend of each type, and to these versions every plug-in is CUSTOM.
    In "cpu:oxccl,npu:hccl", the first would get the other's tensors too."""
    register = dist.ProcessGroup._register_backend

    @functools.wraps(register)
    def register_apart(
        group: dist.ProcessGroup, device: Any, backend_type: Any, backend: Any = None
    ) -> None:
        if backend_type == BackendType.CUSTOM and _name(backend) == "oxccl":
            backend_type = BackendType.UNDEFINED
            # What a group of several backends takes for its default, whether it has one or not.
            if group.name() == "gloo":
                group._set_default_backend(backend_type)
        register(group, device, backend_type, backend)

    dist.ProcessGroup._register_backend = register_apart


def _name(backend: Any) -> str | None:
    """The name of a plug-in's backend, inside any debugging wrapper. None for the real Gloo."""
    backend = getattr(backend, "wrapped_pg", backend)
    try:
        return str(backend.name()) if type(backend) is c10d.Backend else None
    except RuntimeError:  # A plug-in need not have a name.
        return None


def boxed_store(store: dist.Store) -> object:
    """`store` in a form that the adapter can keep, if a group cannot give its own to Python."""
    if hasattr(dist.ProcessGroup, "get_group_store"):
        return None
    (future := torch.futures.Future()).set_result(store)
    return c10d._create_work_from_future(future).boxed()


def store_of(group: dist.ProcessGroup, boxed: object) -> dist.Store:
    if boxed is None:
        return group.get_group_store()
    return dist.Work.unbox(boxed).get_future().value()


def _record_flights(*names: str) -> None:
    """PyTorch 2.14 can record a plug-in's calls, but only later versions do so unasked."""
    register = dist.distributed_c10d._register_pg_in_world

    @functools.wraps(register)
    def register_and_record(group: dist.ProcessGroup, *arguments: Any, **named: Any) -> None:
        register(group, *arguments, **named)
        if CPU in group._device_types and _name(group._get_backend(CPU)) in names:
            # The hook keeps the group alive, so it goes when PyTorch drops the group's store.
            store = dist.distributed_c10d._get_process_group_store(group)
            weakref.finalize(store, c10d.FlightRecorderHook.attach(group).remove)

    dist.distributed_c10d._register_pg_in_world = register_and_record
