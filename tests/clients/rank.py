"""One of four ranks of an ordinary torch_npu program. It checks each result, and writes to the
folder that it is given who ran each step.

The SDK has no compute operators, so tensors are made and compared on the CPU.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS = range(SIZE)
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
COUNT = 1001


def data(rank, count=COUNT, dtype=torch.float32):
    """Small whole numbers, whose sums are exact in every type."""
    seed = torch.Generator().manual_seed(rank)
    return torch.randint(-20, 20, (count,), generator=seed).to(dtype)


def empty(count=COUNT):
    return torch.full((count,), 99.0).npu()


def expect(tensor, expected):
    torch.testing.assert_close(tensor.cpu(), expected, rtol=0, atol=0)


def all_reduce():
    for dtype in [torch.float32, torch.float16, torch.bfloat16, torch.int32]:
        tensor = data(RANK, dtype=dtype).npu()
        dist.all_reduce(tensor)
        expect(tensor, sum(data(rank, dtype=dtype) for rank in RANKS))


def all_reduce_of_several_chunks():
    count = 3 << 20
    tensor = data(RANK, count).npu()
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    expect(tensor, torch.stack([data(rank, count) for rank in RANKS]).amax(0))


def asynchronous_calls():
    tensors = [data(RANK + SIZE * call).npu() for call in range(3)]
    for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
        work.wait()
    for call, tensor in enumerate(tensors):
        expect(tensor, sum(data(rank + SIZE * call) for rank in RANKS))


def broadcast():
    tensor = data(RANK).npu()
    dist.broadcast(tensor, 2)
    expect(tensor, data(2))


def reduce():
    tensor = data(RANK).npu()
    dist.reduce(tensor, 1)
    expect(tensor, sum(map(data, RANKS)) if RANK == 1 else data(RANK))


def all_gather():
    output = empty(SIZE * COUNT)
    dist.all_gather_into_tensor(output, data(RANK).npu())
    expect(output, torch.cat([data(rank) for rank in RANKS]))


def all_gather_into_a_list():
    # On an A2 or A3, torch_npu pads to a multiple of 512 bytes with a compute operator.
    count = 1024
    outputs = [empty(count) for _ in RANKS]
    dist.all_gather(outputs, data(RANK, count).npu())
    for rank, output in enumerate(outputs):
        expect(output, data(rank, count))


def reduce_scatter_of_a_list():
    output = empty()
    dist.reduce_scatter(output, [block.npu() for block in data(RANK, SIZE * COUNT).chunk(SIZE)])
    expect(output, sum(data(rank, SIZE * COUNT) for rank in RANKS).chunk(SIZE)[RANK])


def reduce_scatter():
    output = empty()
    dist.reduce_scatter_tensor(output, data(RANK, SIZE * COUNT).npu())
    expect(output, sum(data(rank, SIZE * COUNT) for rank in RANKS).chunk(SIZE)[RANK])


def scatter():
    output = empty()
    dist.scatter(output, [data(rank).npu() for rank in RANKS] if RANK == 3 else None, 3)
    expect(output, data(RANK))


def all_to_all():
    output = empty(SIZE * COUNT)
    dist.all_to_all_single(output, data(RANK, SIZE * COUNT).npu())
    expect(output, torch.cat([data(rank, SIZE * COUNT).chunk(SIZE)[RANK] for rank in RANKS]))


def uneven_all_to_all():
    def block(source, target):
        return data(source * SIZE + target, 10 * source + target + 1)

    sent, received = [block(RANK, peer) for peer in RANKS], [block(peer, RANK) for peer in RANKS]
    output = empty(sum(map(len, received)))
    splits = [list(map(len, blocks)) for blocks in (received, sent)]
    dist.all_to_all_single(output, torch.cat(sent).npu(), *splits)
    expect(output, torch.cat(received))


def batch():
    from_previous, from_next = empty(), empty()
    items = [
        dist.P2POp(dist.isend, data(RANK).npu(), NEXT),
        dist.P2POp(dist.irecv, from_previous, PREVIOUS),
        dist.P2POp(dist.isend, data(SIZE + RANK).npu(), PREVIOUS),
        dist.P2POp(dist.irecv, from_next, NEXT),
    ]
    for work in dist.batch_isend_irecv(items):
        work.wait()
    expect(from_previous, data(PREVIOUS))
    expect(from_next, data(SIZE + NEXT))


def send_and_receive():
    tensor = data(RANK).npu()
    (dist.send if RANK < 2 else dist.recv)(tensor, RANK ^ 2)
    expect(tensor, data(RANK % 2))


def sub_groups():
    # Inside each server, and then across them.
    for split in [[0, 1], [2, 3]], [[0, 2], [1, 3]]:
        group, _ = dist.new_subgroups_by_enumeration(split)
        tensor = data(RANK).npu()
        dist.all_reduce(tensor, group=group)
        expect(tensor, sum(map(data, dist.get_process_group_ranks(group))))


def barrier():
    dist.barrier(device_ids=[RANK])


STEPS = [
    all_reduce,
    all_reduce_of_several_chunks,
    asynchronous_calls,
    broadcast,
    reduce,
    all_gather,
    all_gather_into_a_list,
    reduce_scatter_of_a_list,
    reduce_scatter,
    scatter,
    all_to_all,
    uneven_all_to_all,
    batch,
    send_and_receive,
    sub_groups,
    barrier,
]


def launches(library):
    count = ctypes.CDLL(library).OxcclKernelLaunches
    count.restype = ctypes.c_uint64
    return count()


def counts():
    """Kernels that the stand-in ran and that each libhccl.so launched, and vendor's operators."""
    torch.npu.synchronize()
    sdk = f"{os.environ['ASCEND_HOME_PATH']}/lib64/libhccl.so"
    # An OxcclStandInCounts, with room to spare.
    stand_in = (ctypes.c_uint64 * 16)()
    assert ctypes.CDLL(sdk).OxcclStandInGetCounts(stand_in) == 0
    drop_in = os.environ["DROP_IN"]
    return {
        "kernels": stand_in[0],
        "vendor": stand_in[1],
        "sdk": launches(sdk),
        "drop-in": launches(drop_in) if drop_in else 0,
    }


def main():
    torch.npu.set_device(RANK)
    dist.init_process_group("hccl")
    report = {"release": torch_npu.__version__}
    for step in STEPS:
        before = counts()
        step()
        report[step.__name__] = {name: count - before[name] for name, count in counts().items()}
    dist.destroy_process_group()
    Path(sys.argv[1], f"{RANK}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
