"""Makes "oxccl" a backend of `torch.distributed`, and with OXCCL_REPLACE_GLOO=1 makes it Gloo too.

`import torch` imports this through an entry point, so it is small, and imports the rest of oxccl
only when a group is made. Import it yourself if TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
"""

import atexit
import os
import sys
from datetime import timedelta
from typing import Any

_is_registered = False


def replaces_gloo() -> bool:
    text = os.environ.get("OXCCL_REPLACE_GLOO", "")
    if text.strip().lower() not in ("", "0", "false", "1", "true"):
        raise RuntimeError(f'OXCCL_REPLACE_GLOO is "{text}", but must be 0 or 1')
    return text.strip().lower() in ("1", "true")


def register() -> None:
    """The entry point. Only its first call does anything."""
    global _is_registered
    import torch.distributed as dist

    if _is_registered or not dist.is_available():
        return
    _is_registered = True
    atexit.register(_leave_all)
    dist.Backend.register_backend("oxccl", _create, True, ["cpu"])
    # A group keeps one backend of each type, and every other plug-in is CUSTOM. As that, this one
    # would be given the NPU's tensors too in "cpu:oxccl,npu:hccl".
    dist.Backend.backend_type_map["oxccl"] = dist.ProcessGroup.BackendType.UNDEFINED
    if not hasattr(dist.Backend, "_ensure_backend_registered"):
        dist.Backend._plugins = _PlugIns(dist.Backend._plugins)
    if replaces_gloo() and dist.is_gloo_available():
        _replace_gloo()


def _leave_all() -> None:
    if native := sys.modules.get("oxccl._native"):
        native.leave_all()


class _PlugIns(dict[str, Any]):
    """Older PyTorch leaves a group such as "cpu:gloo" with no default backend if `keys()` shows any
    plug-in. Merely installing oxccl must not do that."""

    def keys(self) -> Any:
        return [name for name in self if name != "OXCCL"]


def _create(group: Any, _options: object) -> Any:
    from oxccl._torch import loader

    name = f"group {group.group_id}"
    return loader.join(group.store, name, group.group_rank, group.group_size, group.timeout)


def _replace_gloo() -> None:
    """Replaces `ProcessGroupGloo`, which every way to make a Gloo group ends by calling."""
    import torch.distributed as dist
    from torch._C import _distributed_c10d as c10d

    gloo = c10d.ProcessGroupGloo

    def create(
        store: Any,
        rank: int,
        size: int,
        timeout: Any = timedelta(minutes=30),
        enable_reconfigure: bool = False,
        *,
        options: Any = None,
    ) -> Any:
        from oxccl._torch import loader

        if enable_reconfigure:
            return gloo(store, rank, size, timeout, enable_reconfigure)
        timeout = getattr(options or timeout, "_timeout", timeout)
        timeout = timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)
        return loader.join(store, "gloo", rank, size, timeout, is_gloo=True)

    class Replaced(type(gloo)):  # type: ignore[misc]
        """A program's own subclass of `ProcessGroupGloo` stays what it was."""

        def __call__(cls, *arguments: Any, **named: Any) -> Any:
            return (create if cls is ProcessGroupGloo else super().__call__)(*arguments, **named)

        def __instancecheck__(cls, instance: Any) -> bool:
            if cls is not ProcessGroupGloo:
                return bool(super().__instancecheck__(instance))
            if type(instance) is not c10d.Backend:
                return isinstance(instance, gloo)
            try:
                return bool(instance.name() == "gloo")
            except RuntimeError:  # A plug-in need not have a name.
                return False

    class ProcessGroupGloo(gloo, metaclass=Replaced):  # type: ignore[misc, valid-type]
        __module__, __qualname__, real = gloo.__module__, gloo.__qualname__, gloo

    for module in c10d, dist.distributed_c10d, dist:
        module.ProcessGroupGloo = ProcessGroupGloo


register()
