"""What PyTorch's versions call by different names, under those of the newest."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from oxccl._torch.build import VERSION

CPU = torch.device("cpu")
IS_RECENT = VERSION >= (2, 14)

all_gather_single = dist.all_gather_single if IS_RECENT else dist.all_gather_into_tensor
reduce_scatter_single = dist.reduce_scatter_single if IS_RECENT else dist.reduce_scatter_tensor
premul_sum = dist.ReduceOp.PREMUL_SUM if IS_RECENT else c10d._make_nccl_premul_sum


def set_timeout(timeout: timedelta, group: dist.ProcessGroup) -> None:
    if IS_RECENT:
        dist.set_timeout(timeout, group)
    else:
        dist.distributed_c10d._set_pg_timeout(timeout, group)


def barrier(group: dist.ProcessGroup, timeout: timedelta) -> None:
    if IS_RECENT:
        dist.barrier(group, timeout=timeout)
    else:
        options = c10d.BarrierOptions()
        options.timeout = timeout
        group.barrier(options).wait()


def monitored_barrier(group: Any, timeout: timedelta) -> None:
    """Older versions' `dist.monitored_barrier` takes only a backend that is named "gloo"."""
    if IS_RECENT:
        dist.monitored_barrier(group, timeout)
    else:
        group.monitored_barrier(timeout)
