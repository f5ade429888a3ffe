"""The package's exceptions, as PyTorch's distributed errors."""

import torch.distributed as dist

from .. import _errors


class Error(_errors.Error, dist.DistBackendError):
    pass


class ArgumentError(Error, _errors.ArgumentError):
    pass


def error(message: str, kind: _errors.Kind, rank: int | None) -> Error:
    return (ArgumentError if kind == "invalid_argument" else Error)(message, kind, rank)
