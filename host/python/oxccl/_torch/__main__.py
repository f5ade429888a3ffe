"""What `oxccl build-torch` and `oxccl doctor` ask of Python. Each prints one line."""

import importlib.util
import sys

from .._errors import Error


def install() -> str:
    from . import build, loader

    build.check_version()
    try:
        path = build.build(build.INSTALLED)
    except OSError:
        if not (cache := build.cache()):
            raise
        path = build.build(cache)
    loader.load()
    return str(path)


def report() -> str:
    if not importlib.util.find_spec("torch"):
        return f"none in {sys.executable}"
    import torch

    import oxccl_torch

    from . import build, loader

    build.check_version()
    if path := build.find():
        loader.load()
        state = f"the adapter is built: {path}"
    else:
        state = f"its first group will compile the adapter with {' '.join(build.compiler())}"
    role = "oxccl replaces Gloo" if oxccl_torch.replaces_gloo() else "Gloo is not replaced"
    return f"{torch.__version__}; {role}; {state}"


if __name__ == "__main__":
    try:
        print({"install": install, "report": report}[sys.argv[1]]())
    except (Error, ImportError, OSError, RuntimeError) as error:
        sys.exit(f"{error}: {error.__cause__}" if error.__cause__ else str(error))
