"""Fast collective communication for NumPy, PyTorch and any other array on the CPU.

For `torch.distributed`, call `init_process_group("oxccl")`; nothing need be imported. For other
arrays, start with `Communicator`.
"""

import atexit

from . import _native
from ._errors import ArgumentError, Error
from ._memory import empty
from ._native import VERSION, Communicator, Memory, MessageInfo, Objects, Request
from ._process_group import GroupOptions, ProcessGroup
from ._types import Array, Op, PremulSum

__all__ = [
    "ArgumentError",
    "Array",
    "Communicator",
    "Error",
    "GroupOptions",
    "Memory",
    "MessageInfo",
    "Objects",
    "Op",
    "PremulSum",
    "ProcessGroup",
    "Request",
    "empty",
]
__version__ = VERSION

atexit.register(_native.leave_all)
