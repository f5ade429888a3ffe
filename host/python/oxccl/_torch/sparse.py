"""The sum of sparse tensors: every rank gathers all entries, and adds those that coincide."""

import functools
import math
from datetime import timedelta

import torch

from .._native import Queue, in_default_float_mode
from .errors import ArgumentError


def all_reduce(queue: Queue, tensor: torch.Tensor, op: str | float, timeout: timedelta) -> None:
    if op != "sum":
        raise ArgumentError(f"all_reduce: `op` is {op}, but sparse tensors can only be summed")
    # Coalescing adds, and every rank must get the same bits whatever its thread flushes.
    own = in_default_float_mode(tensor.coalesce)
    all_gather = functools.partial(queue.call, "all_gather", step_of="sparse", timeout=timeout)
    facts = torch.tensor([own._nnz(), own.sparse_dim(), *own.shape])
    all_facts = facts.new_empty(queue.size, len(facts))
    all_gather(facts, all_facts, False)
    for rank, (dims, *shape) in enumerate(all_facts[:, 1:].tolist()):
        if (dims, *shape) != (own.sparse_dim(), *own.shape):
            raise ArgumentError(
                f"all_reduce: this rank has a sparse tensor of shape {list(own.shape)} with "
                f"{own.sparse_dim()} sparse dimensions, but rank {rank} has {shape} with {dims}"
            )
    entries = all_facts[:, 0].tolist()

    def gather(rows: torch.Tensor) -> torch.Tensor:
        gathered = rows.new_empty(sum(entries), *rows.shape[1:])
        counts = [count * math.prod(rows.shape[1:]) for count in entries]
        all_gather(rows, gathered, False, output_counts=counts)
        return gathered

    indices, values = gather(own.indices().t()).t(), gather(own.values().detach())
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(in_default_float_mode(total.coalesce))
