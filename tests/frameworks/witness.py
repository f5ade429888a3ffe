"""A `print` for the recipes, which keeps their results apart from the frameworks' logs."""

import json
import os
import subprocess


def print(text):
    """Saves `text`, with the calls that oxccl has recorded in this process so far."""
    inspect = subprocess.run(["oxccl", "inspect", str(os.getpid())], capture_output=True, text=True)
    with open("witness.json", "x") as file:
        json.dump({"printed": text, "calls": inspect.stdout}, file)
