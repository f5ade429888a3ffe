"""The `oxccl` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would only note Ctrl-C, for after the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["oxccl", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
