"""Data-parallel training: `torchrun --nproc-per-node 2 ddp.py`. Only one word here is oxccl's."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def main() -> None:
    dist.init_process_group("oxccl")
    torch.manual_seed(0)
    features = torch.randn(768, 16)
    data = TensorDataset(features, features @ torch.randn(16, 1))
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=32, sampler=sampler, num_workers=1)
    model = DistributedDataParallel(nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    for epoch in range(4):
        sampler.set_epoch(epoch)
        mean = torch.zeros(())
        for inputs, targets in loader:
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            mean += loss.detach() / len(loader)
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {mean:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
