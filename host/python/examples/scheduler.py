"""Schedulers that agree on every step, with no PyTorch: `oxccl run -n 4 -- python scheduler.py`.

Each has its own requests, but all must run the same number of steps, padded to the same batch.
"""

import numpy as np

import oxccl

BATCH = 8


def main() -> None:
    with oxccl.Communicator.from_env() as world:
        waiting, steps, padding = 20 + 10 * world.rank, 0, 0
        loads = np.empty((world.size, 2), np.int64)
        while True:
            batch = min(waiting, BATCH)
            world.all_gather(np.array([waiting, batch]), loads)
            if not loads[:, 0].any():
                break
            waiting, steps = waiting - batch, steps + 1
            padding += loads[:, 1].max() - batch
        print(f"rank {world.rank}: {steps} steps, {padding} slots of padding")


if __name__ == "__main__":
    main()
