"""Fast collective communication for NumPy, PyTorch and any other array on the CPU.

For `torch.distributed`, call `init_process_group("oxccl")`; nothing need be imported. For other
arrays, start with `Communicator`.
"""

from ._communicator import Array, Communicator, Op, PremulSum
from ._errors import ArgumentError, Error
from ._memory import empty
from ._native import VERSION, Memory, Request
from ._process_group import GroupOptions, ProcessGroup

__all__ = [
    "ArgumentError",
    "Array",
    "Communicator",
    "Error",
    "GroupOptions",
    "Memory",
    "Op",
    "PremulSum",
    "ProcessGroup",
    "Request",
    "empty",
]
__version__ = VERSION
