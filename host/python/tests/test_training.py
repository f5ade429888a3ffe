"""Each way to spread a model over ranks trains it to the losses of one process."""

import copy
from collections.abc import Callable

import torch
import torch._dynamo  # The optimizer would import it on each rank.
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

from jobs import job

BATCH, STEPS = 12, 6


def train(model: nn.Module, rows: slice) -> torch.Tensor:
    """Each step's loss on `rows` of its batch. A worker is forked for each of two epochs."""
    words = torch.randint(20, (BATCH * STEPS,), generator=torch.Generator().manual_seed(1))
    data = TensorDataset(words, (words % 5).float().unsqueeze(1))
    loader = DataLoader(data, BATCH, num_workers=1, multiprocessing_context="fork")
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    for _ in range(2):
        for inputs, targets in loader:
            loss = nn.functional.mse_loss(model(inputs[rows]), targets[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return torch.tensor(losses)


def check(
    spread: Callable[[nn.Module], nn.Module], splits_data: bool, sparse: bool = False
) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    layers = nn.Embedding(20, 7, sparse=sparse), nn.Linear(7, 18), nn.Tanh(), nn.Linear(18, 1)
    model = nn.Sequential(*layers)
    expected = train(copy.deepcopy(model), slice(None))
    found = train(spread(model), slice(rank, None, size) if splits_data else slice(None))
    dist.all_reduce(found, dist.ReduceOp.AVG)
    torch.testing.assert_close(found, expected)
    assert found[-1] < found[0] / 2


@job(2, 3)
def test_ddp(rank: int, size: int) -> None:
    def hooked(model: nn.Module) -> nn.Module:
        model = DistributedDataParallel(model, find_unused_parameters=True)
        model.register_comm_hook(None, allreduce_hook)
        return model

    check(lambda model: DistributedDataParallel(model, bucket_cap_mb=1e-4), True)
    check(DistributedDataParallel, True, sparse=True)
    check(hooked, True)


@job(2, 3)
def test_fsdp2(rank: int, size: int) -> None:
    mesh = init_device_mesh("cpu", (size,))

    def shard(model: nn.Module) -> nn.Module:
        fully_shard(model[1], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    check(shard, True)


@job(2, 3)
def test_dtensor(rank: int, size: int) -> None:
    mesh, plan = init_device_mesh("cpu", (size,)), {"1": ColwiseParallel(), "3": RowwiseParallel()}
    check(lambda model: parallelize_module(model, mesh, plan), False)
