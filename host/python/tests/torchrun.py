"""`torchrun` on loopback. Left alone, its store listens on every interface."""

import socket
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    address, port = listener.getsockname()

    def store(*arguments: Any, **options: Any) -> dist.TCPStore:
        # In older versions, libuv's server cannot be given a socket.
        options["use_libuv"] = torch.__version__ >= (2, 14)
        return dist.TCPStore(*arguments, **options, master_listen_fd=listener.detach())

    static_tcp_rendezvous.TCPStore = store
    run.main(["--master-addr", address, "--master-port", str(port), *sys.argv[1:]])


if __name__ == "__main__":
    main()
