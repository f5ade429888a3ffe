"""Leaves every communicator before the interpreter stops, while callbacks can still run."""

import atexit
import sys
import weakref

from ._native import Queue

_open: weakref.WeakSet[Queue] = weakref.WeakSet()


def is_normal_end(raised: BaseException | None) -> bool:
    """Whether a `with` block that `raised` this has succeeded, as it has with `sys.exit(0)`."""
    return raised is None or (isinstance(raised, SystemExit) and not raised.code)


def closed_at_exit(queue: Queue) -> Queue:
    _open.add(queue)
    return queue


@atexit.register
def _close_all() -> None:
    for queue in list(_open):
        # Python sets this when it prints an exception that nothing has caught.
        if hasattr(sys, "last_value"):
            queue.note_exception()
        queue.close(False)
