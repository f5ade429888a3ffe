"""A feed-forward layer split across ranks: `torchrun --nproc-per-node 2 tensor_parallel.py`.

Each rank holds some of the hidden units, and an all-reduce adds their parts of the output. That
buffer is in library memory, which peers read in place.
"""

import torch
import torch.distributed as dist

import oxccl

TOKENS, WIDTH, HIDDEN = 16, 256, 1024


def main() -> None:
    dist.init_process_group("oxccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    up, down = torch.randn(WIDTH, HIDDEN) / 16, torch.randn(HIDDEN, WIDTH) / 32
    own_up, own_down = up.tensor_split(size, 1)[rank], down.tensor_split(size, 0)[rank]

    tokens = torch.randn(TOKENS, WIDTH)
    output = torch.from_dlpack(oxccl.empty((TOKENS, WIDTH), torch.float32))
    torch.mm((tokens @ own_up).relu(), own_down, out=output)
    dist.all_reduce(output)

    torch.testing.assert_close(output, (tokens @ up).relu() @ down, rtol=1e-4, atol=1e-4)
    print(f"rank {rank}: the split layer matches the whole one")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
