"""Reductions of 8-bit floats, which the library only moves: they run on a copy in `float32`."""

from typing import Any

import torch

from .._native import Queue
from .errors import ArgumentError

TYPES = {torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz}


@torch.no_grad()
def reduce(
    queue: Queue, name: str, input: Any, output: torch.Tensor, op: str | float, root: int
) -> None:
    parts = input if isinstance(input, list) else [input]
    if other := {part.dtype for part in parts} - {output.dtype}:
        raise ArgumentError(f"{name}: `output` holds {output.dtype}, but `input` holds {other}")
    wide = [part.float() for part in input] if parts is input else input.float()
    result = torch.empty_like(output, dtype=torch.float32)
    queue.call(name, wide, result, False, op, root)
    if name != "reduce" or root == queue.rank:
        output.copy_(result)
