"""Settings reach a communicator through each interface, from the environment or from arguments."""

import os
from typing import Any

import pytest
import torch
import torch.distributed as dist

import oxccl
from jobs import free_port, job

TERMS = torch.randn(4, 1 << 16, generator=torch.Generator().manual_seed(0))


def is_in_rank_order(total: torch.Tensor) -> bool:
    return bool(total.equal(TERMS[0] + TERMS[1] + TERMS[2] + TERMS[3]))


def test_arguments_beat_the_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    def keeps_order(**settings: Any) -> bool:
        worlds, sums = oxccl.Communicator.local(4, **settings), TERMS.clone()
        requests = [world.queue.all_reduce(sums[world.rank]) for world in worlds]
        return all(request.wait() for request in requests) and is_in_rank_order(sums[0])

    assert keeps_order() and not keeps_order(algorithm="ring")
    monkeypatch.setenv("OXCCL_ALGORITHM", "ring")
    assert not keeps_order() and keeps_order(determinism="strict")
    monkeypatch.setenv("HCCL_DETERMINISTIC", "strict")
    assert keeps_order() and not keeps_order(determinism="false")


@job(4)
def test_strict_mode_across_hosts(rank: int, size: int) -> None:
    os.environ["OXCCL_PRETEND_HOSTS"] = "2"
    for mode in "false", "strict":
        os.environ["HCCL_DETERMINISTIC"] = mode
        dist.all_reduce(total := TERMS[rank].clone(), group=dist.new_group())
        assert is_in_rank_order(total) == (mode == "strict")

        dist.broadcast(port := torch.tensor(free_port()), 0)
        options = oxccl.GroupOptions("127.0.0.1", int(port), "", rank, size, rank == 0)
        oxccl.ProcessGroup(options).all_reduce([total := TERMS[rank].clone()])
        assert is_in_rank_order(total) == (mode == "strict")


@job(2)
def test_a_timeout_from_the_environment_replaces_pytorchs_default(rank: int, size: int) -> None:
    os.environ["HCCL_EXEC_TIMEOUT"] = "0.05"
    group = dist.new_group()
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 50ms"):
            dist.all_reduce(torch.ones(1), group=group)
    dist.barrier()


def test_a_join_timeout_from_the_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HCCL_CONNECT_TIMEOUT", "1")
    with pytest.raises(oxccl.Error, match="1s"):
        oxccl.Communicator.join(f"alone {os.getpid()}", 0, 2)


def test_a_bad_setting_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in "determinism", "algorithm", "hccl_algo":
        settings: dict[str, Any] = {name: "spiral"}
        with pytest.raises(oxccl.ArgumentError, match=f'(?i)`{name}` is "spiral"'):
            oxccl.Communicator.local(1, **settings)
    with pytest.raises(oxccl.ArgumentError, match='"timout", which is not known'):
        oxccl.Communicator.local(1, timout=1)
    # Only a card has a use for this one.
    monkeypatch.setenv("HCCL_BUFFSIZE", "lots")
    oxccl.Communicator.local(1)
    monkeypatch.setenv("HCCL_DETERMINISTIC", "yes")
    with pytest.raises(oxccl.ArgumentError, match='`HCCL_DETERMINISTIC` is "yes"'):
        oxccl.Communicator.local(1)
