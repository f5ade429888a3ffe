"""Times the C++ ProcessGroup beside Gloo. Run it with a Python that has PyTorch, after `make sdk`.

Each figure is the slowest rank's percentile over all its calls, which are made back to back.
"""

import argparse
import ctypes
import importlib
import os
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = Path(__file__).with_name("group.cpp")
LIBRARY = ROOT / "target" / "bench" / "libgroup.so"
GROUP = ROOT / "target" / "sdk" / "group"


@dataclass(frozen=True)
class Case:
    title: str
    ranks: int
    gathers: bool = True
    over_tcp: bool = False
    cores: int | None = None
    rounds: int = 20
    calls: int = 500


CASES = {
    "shm": Case("Gather of three i64, one host", 2),
    "tcp": Case("Gather of three i64, TCP", 2, over_tcp=True),
    "shm4": Case("Gather of three i64, one host", 4, calls=100),
    "tcp4": Case("Gather of three i64, TCP", 4, over_tcp=True, calls=100),
    "crowded": Case("All-reduce of 8 B on 2 cores", 5, gathers=False, cores=2, calls=100),
    "one-core": Case("All-reduce of 8 B on 1 core", 4, gathers=False, cores=1, calls=100),
}


def build() -> None:
    inputs = [SOURCE, *(ROOT / "host/capi/group/include/oxccl").iterdir()]
    if LIBRARY.exists() and all(p.stat().st_mtime < LIBRARY.stat().st_mtime for p in inputs):
        return
    extension = importlib.import_module("torch.utils.cpp_extension")
    includes = [*extension.include_paths(), f"{sys.prefix}/include", f"{GROUP}/include"]
    folders = [*extension.library_paths(), f"{sys.prefix}/lib", f"{GROUP}/lib"]
    LIBRARY.parent.mkdir(exist_ok=True)
    command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", str(SOURCE), "-o", str(LIBRARY)]
    command += [f"-isystem{folder}" for folder in includes]
    command += [flag for folder in folders for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
    subprocess.run([*command, "-loxccl_group", "-ltorch_cpu", "-lc10"], check=True)


def measure(case: Case, rank: int, port: int, store: str) -> None:
    if case.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: case.cores])
    torch = importlib.import_module("torch")
    dist = torch.distributed
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=case.ranks)
    micros = torch.zeros(2, case.rounds * case.calls, dtype=torch.float64)
    name, address = dist.group.WORLD.group_name.encode(), ctypes.c_void_p(micros.data_ptr())
    ctypes.CDLL(str(LIBRARY)).compare(name, port, case.gathers, case.rounds, case.calls, address)
    figures = micros.quantile(torch.tensor([0.5, 0.99], dtype=torch.float64), dim=1)
    dist.all_reduce(figures, dist.ReduceOp.MAX)
    if rank == 0:
        cells = [f"{gloo:.0f} | {ours:.2f} | {gloo / ours:.1f}" for gloo, ours in figures.tolist()]
        print(f"| {case.title} | {case.ranks} | {' | '.join(cells)} |", flush=True)
    dist.destroy_process_group()


def run(name: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    if CASES[name].over_tcp:
        environment["OXCCL_PRETEND_HOSTS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, "--as-rank", str(port), f"{folder}/store"]
        ranks = [
            subprocess.Popen([*command, str(rank)], env=environment)
            for rank in range(CASES[name].ranks)
        ]
        try:
            if any(rank.wait(timeout=600) for rank in ranks):
                sys.exit(f"a rank of {name} failed")
        finally:
            for rank in ranks:
                rank.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--as-rank", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    if arguments.as_rank:
        port, store, rank = arguments.as_rank
        measure(CASES[arguments.cases[0]], int(rank), int(port), store)
        return
    build()
    print("| Call | Ranks | Gloo p50, µs | oxccl | Ratio | Gloo p99, µs | oxccl | Ratio |")
    print("|---|---|---|---|---|---|---|---|", flush=True)
    for name in arguments.cases or CASES:
        run(name)


if __name__ == "__main__":
    main()
