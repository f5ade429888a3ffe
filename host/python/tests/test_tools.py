"""What PyTorch's own tools need of a backend."""

import json
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed._functional_collectives import allow_inflight_collective_as_graph_input_ctx
from torch.nn.parallel import DistributedDataParallel

import oxccl
from jobs import fork, job
from versions import CPU, IS_RECENT, VERSION, all_gather_single, reduce_scatter_single, set_timeout


@job(2)
def test_a_profiler_s_event_spans_the_wait(rank, size):
    values, late = torch.ones(3), 0.2
    calls = {
        "all_reduce": lambda: dist.all_reduce(values),
        "broadcast": lambda: dist.broadcast(values, 1, async_op=True).get_future().wait(),
        "all_gather": lambda: all_gather_single(torch.ones(6), values, async_op=True).wait(),
        "recv": lambda: dist.send(values, 0) if rank else dist.recv(values, 1),
    }
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        for call in calls.values():
            # Rank 1 begins to be late only once rank 0 is in the call.
            work = dist.irecv(torch.ones(1), 0, tag=1) if rank else None
            if rank:
                work.wait()
                time.sleep(2 * late)
            else:
                dist.send(torch.ones(1), 1, tag=1)
            call()
    for name in calls if rank == 0 else ():
        (event,) = [event for event in profile.function_events if event.name == f"oxccl:{name}"]
        assert event.time_range.elapsed_us() > late * 1e6 and event.input_shapes == [[3]]


@pytest.mark.skipif(not IS_RECENT, reason="older versions let no plug-in record")
def test_the_flight_recorder_has_each_call(tmp_path):
    def body(rank, size):
        os.environ["TORCH_FR_BUFFER_SIZE"] = "100"
        dist.init_process_group("oxccl", f"file://{tmp_path}/store", None, size, rank)
        dist.all_reduce(torch.ones(3))
        dist.broadcast(torch.ones(5), 0, async_op=True).wait()
        named = {"backend": "oxccl"} if VERSION >= (2, 16) else {}
        entries = json.loads(c10d._dump_fr_trace_json(**named))["entries"]
        names = [entry["profiling_name"].split(":")[1].replace("_", "") for entry in entries]
        assert names == ["allreduce", "broadcast"]
        assert [entry["input_sizes"] for entry in entries] == [[[3]], [[5]]]
        assert all(entry["retired"] for entry in entries)
        assert VERSION < (2, 16) or all(entry["state"] == "completed" for entry in entries)
        dist.destroy_process_group()

    assert fork(2, body) == [0, 0]


@job(2)
def test_ddp_s_built_in_hooks(rank, size):
    for hook in dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS:
        model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        model._register_builtin_comm_hook(hook)
        model(torch.tensor([1.0 + rank])).backward()
        assert model.module.weight.grad == 1.5


@job(2)
def test_calls_in_a_graph_context(rank, size):
    with allow_inflight_collective_as_graph_input_ctx():
        for is_async in False, True:
            dist.all_reduce(total := torch.ones(4), async_op=is_async)
            all_gather_single(both := torch.empty(2), torch.ones(1) * rank, async_op=is_async)
            for tensor in total, both:
                torch.ops._c10d_functional.wait_tensor(tensor)
            assert (total == 2).all() and both.tolist() == [0, 1]
        dist.all_reduce(total, async_op=True).wait()
        assert c10d._get_work_registry_size() == 0


@pytest.mark.skipif(VERSION < (2, 10), reason="older versions split only NCCL")
@job(3)
def test_split_group(rank, size):
    brief = timedelta(seconds=30)
    for name in "first", "second":
        members = [[0, 2], [1]][rank % 2]
        half = dist.group.WORLD.split_group(members, brief, group_name=f"{name} {members}")
        half.allreduce([total := torch.tensor([rank + 1])]).wait()
        assert (half.rank(), total) == (rank // 2, [4, 2][rank % 2])
        assert half._get_backend(CPU).options._timeout == brief
    assert (dist.group.WORLD.split_group([1], group_name="alone") is None) == (rank != 1)
    if VERSION >= (2, 16):
        half = dist.split_group(split_ranks=[[0, 2], [1]])
        dist.all_reduce(total := torch.tensor([rank + 1]), group=half)
        assert total == [4, 2][rank % 2]


@job(2)
def test_the_future_of_a_result(rank, size):
    group = dist.new_group()
    assert dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future_result().wait() == 0
    work = dist.irecv(torch.ones(1), 1) if rank == 0 else None
    result = work.get_future_result() if work else None
    dist.barrier()
    if rank == 1:
        dist.send(torch.ones(1), 0)
    elif VERSION > (2, 14):
        work.wait()
    assert rank == 1 or result.wait() == 0
    if rank == 0:
        set_timeout(timedelta(seconds=0.05), group)
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        assert work.get_future_result().wait() == 1 and not work.is_success()
        # Nothing has raised the failure yet.
        with pytest.raises(dist.DistBackendError, match="timed out") as caught:
            dist.destroy_process_group(group)
        assert isinstance(caught.value, oxccl.Error)
        assert (caught.value.kind, caught.value.rank) == ("timeout", 1)
        if IS_RECENT:
            assert work.exception().kind == "timeout"
    dist.barrier()
    os._exit(0)


@job(2)
def test_moves_of_types_that_have_no_arithmetic(rank, size):
    for name in "bits8", "bits16", "uint3", "float4_e2m1fn_x2", "float8_e8m0fnu":
        if not (dtype := getattr(torch, name, None)):
            continue
        own, both = torch.full((4,), rank + 1, dtype=torch.uint8), torch.zeros(8, dtype=torch.uint8)
        all_gather_single(both.view(dtype), own.view(dtype))
        assert both.tolist() == [1] * 4 + [2] * 4
        dist.broadcast((found := both * rank).view(dtype)[::2], 1)
        assert found.sum() == (12 if rank else 6)
        with pytest.raises(ValueError, match=r"does not take|cannot be reduced"):
            dist.all_reduce(own.view(dtype))


@job(3)
def test_an_average_of_integers_is_truncated(rank, size):
    avg, expected = dist.ReduceOp.AVG, [1, -1, 0, 7, -2, 2]
    for dtype in torch.int8, torch.int16, torch.int32, torch.int64:
        own = torch.tensor([[1, -1, 0, 7, -8, 8], [2, -2, -1, 7, 0, 0], [2, -2, 0, 7, 0, 0]][rank])
        own = own.to(dtype)
        dist.all_reduce(found := own.clone(), avg, async_op=True).wait()
        assert found.tolist() == expected
        dist.reduce(found := own.clone(), 1, avg)
        assert found.tolist() == (expected if rank == 1 else own.tolist())
        reduce_scatter_single(found := own[:2].clone(), own, avg)
        assert found.tolist() == expected[2 * rank :][:2]
    with pytest.raises(dist.DistBackendError, match=r"reduce op.*avg"):
        dist.all_reduce(own, avg if rank else dist.ReduceOp.SUM)


@pytest.mark.skipif(not IS_RECENT, reason="older versions have no such call")
@job(2)
def test_gather_into_one_tensor(rank, size):
    dist.gather_single(torch.tensor([rank + 1.0]), found := torch.zeros(2) if rank else None, 1)
    assert rank == 0 or found.tolist() == [1, 2]


@job(2)
def test_a_tensor_that_is_given_other_storage_while_its_call_waits(rank, size):
    values = torch.ones(1 << 22)
    if rank == 0:
        work = dist.all_reduce(values, async_op=True)
        values.set_(torch.zeros(1))
        dist.send(torch.ones(1), 1)
        work.wait()
    else:
        dist.recv(torch.ones(1), 0)
        dist.all_reduce(values)
        assert (values == 2).all()
