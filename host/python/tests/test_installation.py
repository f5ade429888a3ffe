"""How PyTorch finds the backend, and how its adapter is built. Each test has fresh interpreters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import oxccl
from jobs import fork
from oxccl._torch import build

OXCCL = [sys.executable, "-m", "oxccl"]


def run(*command, status=0, **variables):
    words, variables = list(map(str, command)), os.environ | variables
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, env=variables)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_importing_pytorch_loads_little_and_changes_nothing_for_gloo():
    script = """
import sys, torch, torch.distributed as dist
assert dist.is_backend_available("oxccl") and "oxccl" not in sys.modules
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
assert dist.group.WORLD.name() == "gloo" and "oxccl" not in sys.modules
assert type(dist.group.WORLD._get_backend(torch.device("cpu"))) is dist.ProcessGroupGloo
dist.new_group(backend="oxccl")
assert not any(type(it).__name__ == "function" for it in vars(dist.Work).values())
"""
    run(sys.executable, "-c", script)


def test_a_program_for_gloo_runs_on_oxccl_unedited(tmp_path):
    program = Path(__file__).with_name("replaced.py")
    output = run(sys.executable, program, tmp_path / "store", OXCCL_REPLACE_GLOO="1")
    assert output.count("passed") == 2


def test_a_wrong_value_for_replacing_gloo_is_named(monkeypatch):
    import oxccl_torch

    monkeypatch.setenv("OXCCL_REPLACE_GLOO", "please")
    with pytest.raises(RuntimeError, match='OXCCL_REPLACE_GLOO is "please"'):
        oxccl_torch.replaces_gloo()


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and a slow compiler that copies the real adapter. Counts its runs."""
    script, log = tmp_path / "a compiler", tmp_path / "log"
    script.write_text(f"""#!/bin/sh
echo >> '{log}'
while [ "$1" != -o ]; do shift; done
head -c 999 '{build.find()}' > "$2"; sleep 0.5; cp '{build.find()}' "$2"
""")
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CXX", f"'{script}' --flag")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "INSTALLED", tmp_path / "installed")
    return lambda: len(log.read_text())


def form_group(rank=0, size=1):
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("oxccl", store=store, rank=0, world_size=1)


def test_many_ranks_that_start_at_once_compile_once(compiles):
    assert fork(6, form_group) == [0] * 6 and fork(1, form_group) == [0] and compiles() == 1


def test_a_home_that_cannot_be_written(compiles, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/proc/absent")
    assert fork(1, form_group) == [0] and compiles() == 1


def test_a_cache_that_others_can_write_is_not_used(compiles):
    assert fork(1, form_group) == [0]
    build.cache().parent.chmod(0o777)
    assert build.find() is None and fork(1, form_group) == [0] and compiles() == 2


@pytest.mark.parametrize(
    ("compiler", "cause"), [("absent", "no C.. compiler"), ("false", "failed")]
)
def test_a_failed_build_names_the_command_and_leaves_nothing(compiles, compiler, cause):
    def body(rank, size):
        working, os.environ["CXX"] = os.environ["CXX"], compiler
        with pytest.raises(oxccl.Error, match=f"(?s){cause}.*`oxccl build-torch`"):
            form_group()
        os.environ["CXX"] = working
        form_group()

    assert fork(1, body) == [0] and compiles() == 1


def test_an_adapter_that_was_built_ahead_needs_no_compiler_or_cache(compiles, tmp_path):
    # A copy of the package, since the adapter is put beside it.
    shutil.copytree(Path(oxccl.__file__).parent, tmp_path / "site/oxccl")
    site = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    assert "PROBLEM: oxccl must compile" in run(*OXCCL, "doctor", status=1, CXX="absent")
    path = run(*OXCCL, "build-torch", PYTHONPATH=site).strip()
    assert Path(path).is_relative_to(tmp_path / "site") and compiles() == 1
    report = run(*OXCCL, "doctor", PYTHONPATH=site, CXX="absent", OXCCL_REPLACE_GLOO="1")
    assert f"{torch.__version__}; oxccl replaces Gloo; the adapter is built: {path}" in report
