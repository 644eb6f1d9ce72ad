"""A wheel, and an install from git, work away from the checkout. They borrow this environment's libraries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cluster, manifests
from tests.support.waiting import eventually

ROOT = Path(__file__).parent.parent


def pip(*arguments):
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    source = f"git+file://{ROOT}"
    if request.param == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (source,) = tmp_path.glob("moorage-*.whl")
    pip("install", source, "--target", tmp_path / "site")
    return tmp_path / "site"


def test_plan_and_run(installed, tmp_path, api, start_scheduler):
    # A new copy has no compiled kernels, and compiling them would take most of a minute.
    env = {"PYTHONPATH": str(installed), "NUMBA_DISABLE_JIT": "1"}

    def output(*argv):
        options = {"cwd": tmp_path, "env": os.environ | env, "capture_output": True, "text": True}
        return subprocess.run(argv, check=True, **options).stdout

    assert output(sys.executable, "-c", "import moorage; print(moorage.__file__)").startswith(str(installed))
    file = manifests.write(tmp_path / "in.yaml", manifests.node("a"), manifests.pod("p", cpu=1))
    plan = json.loads(
        output(installed / "bin/moorage", "plan", "-f", file, "-o", "json", "--html", "plan.html")
    )
    assert [(row["pod"], row["node"]) for row in plan["placements"]] == [("default/p", "a")]
    assert (tmp_path / "plan.html").read_text().lower().startswith("<!doctype html>")
    assert list(installed.glob("moorage/sandbox/crds/*.yaml"))

    api.create_all([cluster.node("a"), cluster.pod("p")])
    start_scheduler(env=env)
    eventually(lambda: cluster.bound(api) == {"p": "a"})
