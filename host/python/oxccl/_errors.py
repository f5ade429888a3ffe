"""Exceptions."""

from typing import Literal, TypeAlias

# `make headers` generates what follows from the Rust.

Kind: TypeAlias = Literal[
    "invalid_argument",
    "mismatch",
    "peer_lost",
    "timeout",
    "system",
    "forked",
    "aborted",
    "cancelled",
]

# The end of what is generated.


class Error(RuntimeError):
    """A call failed. Unless it was refused or cancelled, later calls fail with the same cause."""

    def __init__(self, message: str, kind: Kind = "invalid_argument", rank: int | None = None):
        super().__init__(message)
        self.kind = kind
        self.rank = rank
        """The rank at fault, if one is."""


class ArgumentError(Error, ValueError):
    """An argument is wrong. Nothing has happened, and the communicator is as it was."""


def error(message: str, kind: Kind, rank: int | None) -> Error:
    return (ArgumentError if kind == "invalid_argument" else Error)(message, kind, rank)
