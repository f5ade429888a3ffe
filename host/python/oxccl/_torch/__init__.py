"""The backend of `torch.distributed`, which PyTorch finds through this package's entry point."""

import torch
import torch.distributed as dist


def register() -> None:
    """Makes "oxccl" the name of a backend for CPU tensors."""
    if torch.__version__ < (2, 14):
        raise RuntimeError(f"oxccl needs PyTorch 2.14 or later, but this is {torch.__version__}")
    from .backend import Backend
    from .work import forward_queries

    # A group keeps one backend of each type, and every other plug-in is CUSTOM. As that, this one
    # would be given the NPU's tensors too in "cpu:oxccl,npu:hccl".
    kind = dist.ProcessGroup.BackendType.UNDEFINED
    dist.Backend.register_backend("oxccl", Backend, True, ["cpu"], _backend_type=kind)
    forward_queries()
