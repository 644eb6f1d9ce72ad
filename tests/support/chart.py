"""Renders the Helm chart."""

import subprocess
from pathlib import Path

from moorage.sandbox.programs import program

CHART = Path(__file__).parents[2] / "charts/moorage"


def helm_template(*settings, values=""):
    flags = ["--values=-", *(f"--set={setting}" for setting in ("image.repository=moorage", *settings))]
    command = [
        program("helm"),
        "template",
        "moorage",
        CHART,
        "--kube-version=1.34.3",
        "-n",
        "default",
        *flags,
    ]
    return subprocess.run(command, input=values, capture_output=True, text=True)
