"""Library memory."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, cast

from ._native import Memory


def empty(shape: int | Sequence[int], dtype: Any = "float32") -> Memory:
    """An array in library memory, which peers read in place. Large calls on it skip a copy.

    Wrap it with `torch.from_dlpack` or `numpy.from_dlpack`. `dtype` is NumPy's or PyTorch's, or
    the name of one.
    """
    lengths = [shape] if isinstance(shape, Integral) else shape
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return Memory(
        cast(Sequence[int], lengths), {"int": "int64", "float": "float64"}.get(name, name)
    )
