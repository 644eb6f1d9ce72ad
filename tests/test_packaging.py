"""The declared dependencies match the imports, and an installed copy works away from the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

from tests.support import cluster, manifests
from tests.support.waiting import eventually

ROOT = Path(__file__).parent.parent


def package_names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def imported_packages(*folders):
    """The third-party distributions that the Python files in these folders import."""
    modules = set()
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "moorage", "tests", "bench"}
    providers = packages_distributions()
    providers["lightkube"] = ["lightkube"]  # lightkube-models installs into the same package
    return package_names(name for module in modules for name in providers.get(module, [module]))


def test_imports_and_declared_dependencies_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    runtime = package_names(project["dependencies"])
    declared = runtime | package_names(project["optional-dependencies"]["dev"])
    assert imported_packages("src") == runtime - {"tzdata"}  # only zoneinfo loads tzdata
    assert imported_packages("tests", "bench") <= declared
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line]
    assert declared <= package_names(pins)


HOLDER_MODULES = """
import sys
before = set(sys.modules)
from moorage.cli.app import run_command
run_command(["holder"])
assert "moorage.agents.holder" in sys.modules
print(*{name.partition(".")[0] for name in sys.modules.keys() - before})
"""


def test_the_holders_image_has_the_libraries_that_its_agent_imports():
    listed = re.search(r"-c constraints.txt (\w.*) \\\n", (ROOT / "Dockerfile").read_text())[1].split()
    needed = (each for name in listed for each in requires(name) or () if "extra ==" not in each)
    direct = package_names(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    env = {name: value for name, value in os.environ.items() if not name.startswith("POD_")}
    modules = subprocess.check_output([sys.executable, "-c", HOLDER_MODULES], env=env, text=True).split()
    providers = packages_distributions()
    imported = package_names(name for module in modules for name in providers.get(module, ())) & direct
    assert set(listed) <= imported <= package_names([*listed, *needed])


def pip(*arguments):
    """Installs no dependencies: the copy borrows this environment's."""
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
