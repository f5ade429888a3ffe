"""Installs the MPI libraries that oxccl is compared with, and runs one program under each."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "target" / "peers"
SOURCE = Path(__file__).with_name("compare.c")
OXCCL = ROOT / "target" / "release" / "liboxccl_bench.a"
SDK = ROOT / "target" / "sdk"


@dataclass(frozen=True)
class Peer:
    """One MPI, as packaged. Its settings only keep it on this host and bind its ranks to cores."""

    name: str
    installer: str
    packages: str
    launcher: str
    settings: str
    crowded_settings: str = ""

    @property
    def prefix(self) -> Path:
        return HOME / self.name

    @property
    def program(self) -> Path:
        return ROOT / "target" / f"compare-{self.name}"

    def install(self) -> None:
        marker = self.prefix / "installed"
        if marker.exists():
            return
        print(f"Installing {self.packages}", file=sys.stderr)
        shutil.rmtree(self.prefix, ignore_errors=True)
        if self.installer == "pip":
            call(sys.executable, "-m", "venv", self.prefix)
            call(self.prefix / "bin" / "pip", "install", "-q", *self.packages.split())
        else:
            conda = os.environ.get("CONDA", "micromamba")
            if not shutil.which(conda):
                sys.exit(f"{conda} is missing. Install it, or set CONDA to conda or mamba.")
            channel = ["--override-channels", "-c", "conda-forge"]
            call(conda, "create", "-qy", "-p", self.prefix, *channel, *self.packages.split())
        marker.touch()

    def build(self) -> None:
        lib = self.prefix / "lib"
        flags = ["-O3", "-Wall", "-Wextra", "-Werror", "-isystem", self.prefix / "include"]
        libraries = [OXCCL, lib / "libmpi.so", f"-Wl,-rpath,{lib}", "-lm", "-ldl", "-lpthread"]
        sdk = [f"-I{SDK}/include", f"-L{SDK}/lib64", f"-Wl,-rpath,{SDK}/lib64"]
        call(
            "cc",
            *flags,
            *sdk,
            SOURCE,
            "-lhccl",
            "-lascendcl",
            *libraries,
            "-o",
            self.program,
        )

    def run(self, ranks: int, crowded: bool, rank: Sequence[object]) -> str:
        """Starts the command `rank` that many times, and returns what they print."""
        program, *options = self.launcher.split()
        settings = (
            f"HCCL_IF_IP=127.0.0.1 {self.settings} {self.crowded_settings if crowded else ''}"
        )
        pairs = (pair.split("=", 1) for pair in settings.split())
        environment = os.environ | {key: value.format(prefix=self.prefix) for key, value in pairs}
        environment["PATH"] = f"{self.prefix / 'bin'}:{environment['PATH']}"
        environment["MPI4PY_LIBMPI"] = str(self.prefix / "lib" / "libmpi.so")
        return call(
            self.prefix / "bin" / program, *options, "-n", ranks, *rank, environment=environment
        )


PEERS = [
    Peer(
        "openmpi",
        "conda",
        "openmpi=5",
        "mpirun --allow-run-as-root",
        "OMPI_MCA_btl_tcp_if_include=lo UCX_TLS=self,sm",
        "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_mpi_yield_when_idle=1",
    ),
    Peer(
        "mpich",
        "conda",
        "mpich=5",
        "mpiexec.hydra -launcher fork -hosts 127.0.0.1 -iface lo -bind-to core",
        "FI_PROVIDER=tcp FI_TCP_IFACE=lo UCX_TLS=self,sm",
    ),
    Peer(
        "intel",
        "pip",
        "impi-rt impi-devel",
        "mpiexec.hydra -launcher fork -hosts 127.0.0.1 -iface lo",
        "I_MPI_ROOT={prefix} I_MPI_FABRICS=shm",
    ),
]

# Both libraries use TCP on loopback, and no shared memory.
OVER_TCP = replace(
    PEERS[0],
    settings=f"{PEERS[0].settings} OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OXCCL_PRETEND_HOSTS=1",
)


def call(*command: object, environment: dict[str, str] | None = None) -> str:
    """Runs a command and returns its output. If it fails, so does this program."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


if __name__ == "__main__":
    for wanted in PEERS:
        if wanted.name in sys.argv[1:]:
            wanted.install()
