"""A program that was written for Gloo. `test_replacing.py` runs it with oxccl in Gloo's place."""

import json
import os
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import ProcessGroupGloo
from torch.nn.parallel import DistributedDataParallel

CPU = torch.device("cpu")


def check(group, rank):
    """The group calls itself Gloo, and oxccl carries its calls."""
    group.allreduce([total := torch.tensor([rank + 1])]).wait()
    backend = group._get_backend(CPU)
    assert total == 3 and backend.name() == "gloo" and isinstance(backend, ProcessGroupGloo)
    assert "all_reduce" in torch.ops.oxccl.flight_record(group.boxed())


def stateless(store, rank, *arguments, **named):
    """A group as vLLM makes one."""
    group = dist.ProcessGroup(store, rank, 2)
    backend = ProcessGroupGloo(store, rank, 2, *arguments, **named)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    group._register_backend(CPU, dist.ProcessGroup.BackendType.GLOO, backend)
    return group


def named_groups(rank):
    for group in dist.group.WORLD, dist.new_group(), dist.new_group(backend="cpu:gloo"):
        check(group, rank)
        assert group.name() == "gloo"
    assert dist.get_backend() == "gloo"
    dist.monitored_barrier()
    if torch.__version__ >= (2, 14):
        assert json.loads(torch._C._distributed_c10d._dump_fr_trace_json())["entries"]
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    with torch.autograd.profiler.profile() as profile:
        model(torch.tensor([1.0 + rank])).backward()
    assert model.module.weight.grad == 1.5
    assert "gloo:all_reduce" in [event.name for event in profile.function_events]
    assert model._get_ddp_logging_data()["gloo_num_threads"] == 2


def direct_groups(rank, store):
    options, minute = ProcessGroupGloo._Options(), timedelta(minutes=1)
    options._timeout = minute
    for index, named in enumerate([{"timeout": minute}, {"options": options}]):
        group = stateless(dist.PrefixStore(f"direct {index}", store), rank, **named)
        check(group, rank)
        backend = group._get_backend(CPU)
        assert backend.options._timeout == minute and backend.create_device(interface="lo")
    if rank == 0:
        backend._set_default_timeout(timedelta(seconds=0.05))
        with pytest.raises(RuntimeError, match="timed out after 50ms"):
            backend.barrier().wait()
    dist.barrier()

    # A group that is only dropped finishes its calls.
    backend = ProcessGroupGloo(dist.PrefixStore("dropped", store), rank, 2)
    values = torch.full((1 << 20,), rank)
    backend.recv([values], 1, 0).wait() if rank == 0 else backend.send([values], 0, 0)
    time.sleep(1.5 * rank)
    backend.allreduce([total := torch.ones(1)])
    del backend
    assert (values == 1).all() and total == 2


def other_devices(rank):
    """No other device has a Gloo kernel here, so the real Gloo's refusal is the proof."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    group = dist.new_group()
    with pytest.raises(RuntimeError, match="ProcessGroupGloo::broadcast: unsupported device"):
        group._get_backend(CPU).broadcast([torch.ones(1, device="meta")]).wait()
    dist.barrier(group)
    check(group, rank)


def main(rank, path):
    # The real Gloo cannot start with this.
    os.environ["GLOO_SOCKET_IFNAME"] = "absent"
    store = dist.FileStore(path, -1)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    named_groups(rank)
    direct_groups(rank, store)
    other_devices(rank)
    dist.destroy_process_group()
    os.write(1, b"passed\n")


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1],), 2)
