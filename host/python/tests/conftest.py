"""Keeps every job on loopback, and on one thread a rank."""

import os

os.environ.update(GLOO_SOCKET_IFNAME="lo", HCCL_IF_IP="127.0.0.1", OMP_NUM_THREADS="1")


def pytest_sessionstart() -> None:
    """Compiles the adapter now, so that no job's patience is spent on that."""
    from oxccl._torch import build

    with build.adapter():
        pass
