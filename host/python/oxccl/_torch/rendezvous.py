"""Forms a communicator through the store that PyTorch gives a backend."""

import torch.distributed as dist

from .._exit import closed_at_exit
from .._native import Config, Queue
from .errors import error


class _Store:
    """A store of PyTorch's, as the library asks for one."""

    def __init__(self, store: dist.Store) -> None:
        self.set = store.set
        self._store = store
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        self.host: str | None = store.host if isinstance(store, dist.TCPStore) else None

    def get(self, key: str) -> bytes | None:
        return self._store.get(key) if self._store.check([key]) else None


def join(store: dist.Store, name: str, rank: int, size: int, timeout: float) -> Queue:
    # PyTorch fills in its own default, which is no wish of the user's.
    given = None if timeout == dist.constants.default_pg_timeout.total_seconds() else timeout
    config = Config(error, name=name, timeout=given, join_timeout=given, default_timeout=timeout)
    try:
        return closed_at_exit(config.join_store(_Store(store), "oxccl", rank, size))
    except BaseException:
        # A group's keys are named by a count of tries, which PyTorch resets only when it destroys
        # the default group. This rank's next try must have the name of the others' first.
        if not dist.is_initialized():
            dist.distributed_c10d._world.group_count = 0
        raise
