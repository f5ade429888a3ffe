"""Keeps every job on loopback, and on one thread a rank."""

import os
import signal

os.environ.update(GLOO_SOCKET_IFNAME="lo", HCCL_IF_IP="127.0.0.1", OMP_NUM_THREADS="1")
# A shell's background job starts with Ctrl-C ignored, and Python then leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart() -> None:
    """Compiles the adapter now, so that no job's patience is spent on that."""
    from oxccl._torch import build

    with build.adapter():
        pass
