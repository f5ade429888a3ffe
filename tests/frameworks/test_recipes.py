"""The recipes of docs/frameworks.md, from the page's own text, on Gloo and on oxccl.

`make test-frameworks` installs what they need. Frameworks listen on every interface, and some leave
files in /dev/shm, so each job gets namespaces of its own, with loopback as its only network.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
PAGE = (HERE.parents[1] / "docs/frameworks.md").read_text()
SWITCH = "OXCCL_REPLACE_GLOO=1"
# Gloo cannot form a group without an interface.
NO_GLOO = "GLOO_SOCKET_IFNAME=none"
NAMESPACES = "unshare --map-root-user --net --mount-proc --pid --kill-child".split()
SET_UP = "ip link set lo up && mount -t tmpfs shm /dev/shm"

# The groups of oxccl's that must have run collectives when a recipe prints its result, and the
# fewest collectives in all. Each training step needs one, and so does each gathered metric.
WORK = {
    "train_trainer.py": (1, 20 + 4),
    "train_accelerate.py": (1, 8 + 16),
    "train_lightning.py": (1, 32 + 2),
    "train_deepspeed.py": (1, 20),
    # The world's and the tensor-parallel group's `cpu_group`, two device groups, the stateless one.
    "vllm_groups.py": (5, 5),
}


@dataclass(frozen=True)
class Recipe:
    file: str
    code: str
    # Without the switch.
    command: str
    shown: str

    def start(self, folder, variables):
        folder.mkdir()
        (folder / self.file).write_text(f"from witness import print\n{self.code}")
        environment = {
            "PATH": f"{sys.prefix}/bin:{os.defpath}:/usr/sbin",
            "PYTHONPATH": str(HERE),
            # So that oxccl's adapter and DeepSpeed's kernel are compiled once.
            "HOME": sys.prefix,
            "HCCL_IF_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        torchrun = 'torchrun() { python -m torch.distributed.run "$@"; }'
        script = f"{torchrun}\n{SET_UP} && {variables} {self.command}"
        return subprocess.run(
            [*NAMESPACES, "bash", "-c", script],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )

    def run(self, folder, variables):
        job = self.start(folder, variables)
        assert job.returncode == 0, job.stdout
        return json.loads((folder / "witness.json").read_text())


def recipes():
    for code, session in re.findall(r"```python\n(.*?)```\s*```console\n(.*?)```", PAGE, re.DOTALL):
        for command, shown in re.findall(rf"^\$ {SWITCH} (.*)\n(.*)", session, re.MULTILINE):
            yield Recipe(code.split()[1], code, command, shown)


RECIPES = list(recipes())


def recipe_of(file):
    return next(recipe for recipe in RECIPES if recipe.file == file)


def check_alike(recipe, gloo, ours):
    assert re.fullmatch(re.escape(recipe.shown).replace("…", r"\d[\d.e-]+"), gloo["printed"])
    assert ours["printed"] == gloo["printed"]
    assert gloo["calls"] == ""
    # Each group's flight record ends with its latest collective, which it numbers from 1.
    records = (
        re.findall(r"^  call (\d+)", text, re.MULTILINE) for text in ours["calls"].split("\n\n")
    )
    counts = [int(numbers[-1]) for numbers in records if numbers]
    groups, collectives = WORK[recipe.file]
    assert len(counts) >= groups and sum(counts) >= collectives, ours["calls"]


def test_every_command_on_the_page_is_a_recipe():
    assert len(RECIPES) == PAGE.count("\n$ ")
    assert {recipe.file for recipe in RECIPES} == set(WORK)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda r: r.command[r.command.index(r.file) :])
def test_oxccl_gives_gloos_result(recipe, tmp_path):
    gloo = recipe.run(tmp_path / "gloo", "")
    check_alike(recipe, gloo, recipe.run(tmp_path / "oxccl", f"{SWITCH} {NO_GLOO}"))


def test_lightning_takes_the_backend_by_name(tmp_path):
    recipe = recipe_of("train_lightning.py")
    strategy = re.search(r"`(DDPStrategy\(.*?\))`", PAGE)[1]
    code = recipe.code.replace("sys.argv[1]", f"lightning.pytorch.strategies.{strategy}")
    ours = replace(recipe, code=code).run(tmp_path / "oxccl", NO_GLOO)
    check_alike(recipe, recipe.run(tmp_path / "gloo", ""), ours)


def test_a_job_that_reaches_gloo_fails(tmp_path):
    job = recipe_of("train_accelerate.py").start(tmp_path / "gloo", NO_GLOO)
    assert job.returncode != 0
    assert "Unable to find address for: none" in job.stdout, job.stdout
