"""Compiles the adapter for the installed PyTorch, once, and finds it again."""

import contextlib
import fcntl
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from .._errors import Error

SOURCES = Path(__file__).with_name("adapter")
TORCH = Path(torch.__file__).parent
VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
OLDEST = (2, 7)

INSTALLED = SOURCES.parents[2] / "oxccl.adapters"
"""Where `oxccl build-torch` puts the adapter, so that every user of the environment finds it."""


def cache() -> Path | None:
    """Where a first use puts the adapter, unless there is no such folder that is the user's own."""
    roots = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    for root in filter(os.path.isabs, roots):
        # Hosts that share a home folder may differ in their C library.
        folder = Path(root, "oxccl", "-".join(platform.libc_ver()))
        with contextlib.suppress(OSError):
            for level in folder.parent, folder:
                level.mkdir(0o700, parents=True, exist_ok=True)
            # The home may be /tmp, and whoever can write here can run code in every rank.
            if _is_private(folder.parent) and _is_private(folder):
                return folder
        break
    return None


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    return status.st_uid in (0, os.geteuid()) and not folder.stat().st_mode & 0o022


@functools.cache
def file_name() -> str:
    """Names all that the adapter depends on, so that a stale one is never loaded."""
    # Builds of one version of PyTorch may differ in their ABI.
    build = torch.version.git_version, (TORCH / "lib/libtorch_cpu.so").stat().st_size
    digest = hashlib.sha256(repr((build, platform.machine(), _flags())).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return f"torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def find() -> Path | None:
    """The adapter, if it has been built."""
    for locate in (lambda: INSTALLED), cache:
        if (folder := locate()) and os.access(folder / file_name(), os.R_OK):
            return folder / file_name()
    return None


def check_version() -> None:
    if VERSION < OLDEST or not torch.distributed.is_available():
        wish = "oxccl needs PyTorch {}.{} or later with torch.distributed".format(*OLDEST)
        raise Error(f"{wish}, but this is {torch.__version__}", "system")


def compiler() -> list[str]:
    """The command of the C++ compiler."""
    for command in [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]:
        if (words := shlex.split(command)) and shutil.which(words[0]):
            return words
    raise _failure(f"there is no C++ compiler ({os.environ.get('CXX') or 'c++'} was not found)")


def _failure(cause: str) -> Error:
    return Error(
        f"oxccl must compile its adapter for PyTorch {torch.__version__} once, but {cause}. "
        "Install g++ or name a compiler in CXX. For an image with no compiler, run "
        "`oxccl build-torch` in a build stage that has one.",
        "system",
    )


def _flags() -> list[str]:
    return [
        *"-shared -fPIC -O2 -DNDEBUG -w -fno-plt -s".split(),
        "-fvisibility=hidden",
        "-fvisibility-inlines-hidden",
        "-std=c++20" if VERSION >= (2, 11) else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-DOXCCL_TORCH_VERSION={100 * VERSION[0] + VERSION[1]}",
    ]


def compile(source: Path, output: Path) -> None:
    """Compiles `source` against the installed PyTorch, as the shared library `output`."""
    # conda keeps the libraries, and the headers beside them, outside the package.
    libraries = (TORCH / "lib/libtorch_cpu.so").resolve().parent
    headers = [f"-I{root / 'include'}" for root in (TORCH, libraries.parent)]
    links = [f"-L{libraries}", "-ltorch_cpu", "-lc10"]
    command = [*compiler(), *_flags(), *headers, str(source), "-o", str(output), *links]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise _failure(f"`{shlex.join(command)}` failed:\n{done.stderr[:4000]}\n")


def build(folder: Path) -> Path:
    """The adapter in `folder`. Of processes that ask at once, one compiles it and the rest wait."""
    path = folder / file_name()
    folder.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "a") as lock:
        # Some network file systems have no locks. Each process then compiles, which is only slow.
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                compile(SOURCES / "operators.cpp", draft := Path(scratch, path.name))
                # So the file is whole or absent, even after a crash of the host.
                with open(draft, "rb") as file:
                    os.fsync(file.fileno())
                draft.replace(path)
    return path


@contextlib.contextmanager
def adapter() -> Iterator[Path]:
    """The adapter, built now if need be. It may be gone after the block."""
    check_version()
    if not (path := find()) and (folder := cache()):
        with contextlib.suppress(OSError):
            path = build(folder)
    if path:
        yield path
    else:
        # A container's user often has no home that it can write to.
        with tempfile.TemporaryDirectory() as scratch:
            yield build(Path(scratch))
