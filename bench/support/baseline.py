"""An earlier commit of Moorage, as a peer that is measured in the same run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "0731e4a"


@contextmanager
def baseline() -> Iterator[Callable[[str], str]]:
    """Yields a function that runs Python code in that commit's tree, and returns what it printed."""
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        env = os.environ | {"PYTHONPATH": f"{folder}/src"}
        yield lambda code: subprocess.check_output(
            [sys.executable, "-c", code], cwd=folder, env=env, text=True
        )
