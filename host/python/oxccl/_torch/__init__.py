"""The Python side of the `torch.distributed` backend: it builds and loads the C++ adapter.

The package `oxccl_torch` registers the backend, and imports this one only when a group is made.
"""
