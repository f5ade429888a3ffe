"""Runs a test of the array interface as each rank of a communicator. Ranks are threads."""

from concurrent.futures import ThreadPoolExecutor

import oxccl


def threads(size, body, **settings):
    """Returns what `body` does on each rank."""

    def rank(world):
        with world:
            return body(world)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(rank, oxccl.Communicator.local(size, timeout=60, **settings)))


def on_ranks(*sizes):
    """Makes a test of a function of a communicator."""

    def decorate(body):
        def test():
            for size in sizes:
                threads(size, body)

        return test

    return decorate


def failures(*calls):
    """Runs a call on each rank, then a barrier, and returns the error that each rank gets."""

    def body(world):
        try:
            calls[world.rank](world)
            world.barrier()
        except oxccl.Error as error:
            return error
        raise AssertionError(f"rank {world.rank} succeeded")

    return threads(len(calls), body)
