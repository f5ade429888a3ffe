"""The types of the operations' arguments."""

from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
"""Anything on the CPU with the buffer protocol or DLPack. A list of them counts as one, end to end.
Where an argument holds a block for each rank, a list has an entry for each."""


class PremulSum(float):
    """A sum in which this rank's elements are first multiplied by this number."""


OpName: TypeAlias = Literal["sum", "prod", "max", "min", "avg", "bit_and", "bit_or", "bit_xor"]
Op: TypeAlias = OpName | PremulSum
