"""An asynchronous call, as PyTorch holds it."""

from __future__ import annotations

import contextlib
import functools
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import OpType

from .._native import Queue, Request
from .errors import Error


class Work(dist.Work):
    """The last call made on `queue`. `request` is None if it has already finished.

    A receive from a given rank has that as its `source`.
    """

    def __init__(
        self,
        queue: Queue,
        request: Request | None,
        outputs: list[Any],
        source: int | None = None,
    ) -> None:
        dist.Work.__init__(self)
        self._request, self._outputs = request, outputs
        self._source, self._sequence_number = source, queue.calls
        self._future: torch.Future | None = None

    def wait(self, timeout: timedelta = timedelta(0)) -> bool:
        """Waits. A `timeout` that passes raises, and leaves the call to go on."""
        if self._request is None:
            return True
        seconds = timeout.total_seconds()
        if not self._request.wait(seconds if seconds > 0 else None):
            raise Error(f"the wait timed out after {seconds} s; the call goes on", "timeout")
        return True

    def cancel(self) -> bool:
        return self._request is not None and self._request.cancel()

    def is_completed(self) -> bool:
        return self._request is None or self._request.done()

    def exception(self) -> Error | None:
        try:
            if self._request is not None and self._request.done():
                self._request.wait()
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Any]:
        self.wait()
        return self._outputs

    def source_rank(self) -> int:
        self.wait()
        source = self._request.source if self._request and self._source is None else self._source
        if source is None:
            raise Error("only a receive has a source rank")
        return source

    _source_rank = source_rank

    def _get_sequence_number(self) -> int:
        return self._sequence_number

    def get_future(self) -> torch.Future:
        if _probe.found is not None:
            _probe.found.append(self)
            return torch.futures.Future()
        if self._future is None:
            self._future = _future(self._request, self._outputs)
        return self._future


class Message(Work):
    """A send or a receive."""


def _future(request: Request | None, outputs: list[Any]) -> torch.Future:
    ended = torch.futures.Future()
    if request is None:
        ended.set_result(outputs)
        return ended
    # C++ sees an error only in a future whose callback raised. `set_exception` is Python's alone.
    future = ended.then(lambda _: request.wait() and outputs)
    request.add_done_callback(lambda _: ended.set_result(None))
    return future


class _MessageFuture(torch.futures.Future):
    """The future of a send or receive, which times out only if the library knows of a wait."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        self._work = work
        work.get_future().add_done_callback(self._settle)

    def _settle(self, ended: torch.Future) -> None:
        try:
            self.set_result(ended.value())
        except RuntimeError as error:
            self.set_exception(error)

    def wait(self) -> Any:
        with contextlib.suppress(Error):
            self._work.wait()
        return super().wait()


class _Probe(threading.local):
    """While `found` is a list, a `Work` that is asked for its future joins it."""

    found: list[Work] | None = None


_probe = _Probe()
_get_future = dist.Work.get_future


def _find(holder: dist.Work) -> Work | None:
    """The `Work` that PyTorch has wrapped in `holder`, if it is one of this backend's."""
    if holder._get_op_type() != OpType.UNKNOWN.value:
        return None
    found = _probe.found = []
    try:
        with contextlib.suppress(RuntimeError):
            _get_future(holder)
    finally:
        _probe.found = None
    return found[0] if found else None


@functools.cache
def forward_queries() -> None:
    """Makes polling, cancelling and receives from any rank work.

    PyTorch 2.14 hands its caller a wrapper around a Python backend's work, which passes on only
    `wait` and `get_future`. Its `is_completed` would never be true. So the other queries of
    `dist.Work` are extended to find the work inside, and are unchanged for other backends.
    """

    def forward(name: str) -> None:
        original = getattr(dist.Work, name)

        def query(holder: dist.Work) -> Any:
            work = _find(holder)
            return original(holder) if work is None else getattr(work, name)()

        query.__name__, query.__doc__ = name, original.__doc__
        setattr(dist.Work, name, query)

    def cancel(holder: dist.Work) -> bool:
        """Takes back one of oxccl's receives that no message has matched. Says whether it did."""
        work = _find(holder)
        return work is not None and work.cancel()

    def get_future(holder: dist.Work) -> torch.Future:
        work = _find(holder)
        return _MessageFuture(work) if isinstance(work, Message) else _get_future(holder)

    get_future.__doc__ = _get_future.__doc__
    setattr(dist.Work, "get_future", get_future)  # noqa: B010
    if not hasattr(dist.Work, "cancel"):
        setattr(dist.Work, "cancel", cancel)  # noqa: B010
    for name in "is_completed", "is_success", "exception", "result":
        forward(name)
    for name in "source_rank", "_source_rank", "_get_sequence_number":
        forward(name)
