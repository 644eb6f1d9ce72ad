"""The commands that the manual shows are real: all have their flags, and those on examples/ are run."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.support.manifests import pod, queue, write
from tests.support.manual import PAGES, ROOT, TUTORIAL, blocks, file_name, is_shown, save_files, sessions

YAML = [block for page in PAGES for block in blocks(page, "yaml")]


def first_line(block):
    return block.partition("\n")[0]


def commands():
    for page in PAGES:
        for block in blocks(page, "sh"):
            for line in re.findall(r"^(?:\w+=\S+ )*moorage (.*)", block.replace("\\\n", ""), re.MULTILINE):
                yield shlex.join(shlex.split(line.partition(">")[0], comments=True))


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", sorted(set(commands())))
def test_a_command_works_as_shown(moorage, cached_replays, command):
    words = shlex.split(command)
    if "examples/" in command:
        assert moorage(*words).out
    else:
        assert "Usage:" in moorage(*words, "--help").out  # an unknown flag is refused even beside --help


@pytest.mark.parametrize(
    ("page", "command", "shown"),
    [
        pytest.param(page, command, shown, id=f"{page.name}: {command}")
        for page in PAGES
        if page != TUTORIAL  # it needs a cluster
        for command, shown in sessions(page)
    ],
)
def test_a_command_prints_what_is_shown(moorage, cached_replays, tmp_path, page, command, shown):
    save_files(page, tmp_path)
    program, *words = shlex.split(command, comments=True)
    assert program == "moorage"
    printed = "".join(moorage(*words))
    assert is_shown(printed, shown), f"it prints:\n{printed}"


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("a 1\nb 2\nc 3\n", True),
        ("...\nb ...\n...\nc 3\n", True),
        ("a 1\nb 2\n", False),
        ("a ...\nc 3\n", False),
        ("...\n2\n...\n", False),
        ("a .\n...\n", False),
    ],
)
def test_only_dots_leave_output_out(shown, expected):
    assert is_shown("a 1\nb 2\nc 3\n", shown) == expected


def test_a_manifest_quoted_from_the_examples_is_in_its_file():
    for block in YAML:
        if (name := file_name(block)) and name.startswith("examples/"):
            assert block.partition("\n")[2] in (ROOT / name).read_text(), name


def test_a_file_that_a_page_shows_is_used_by_one_of_its_commands():
    for page in PAGES:
        words = {word for command, _ in sessions(page) for word in shlex.split(command)}
        names = {file_name(block) for block in blocks(page, "yaml")} - {None}
        assert {name for name in names if not name.startswith("examples/")} <= words, page.name


@pytest.mark.parametrize("block", [block for block in YAML if not file_name(block)], ids=first_line)
def test_objects_parts_of_objects_and_settings_are_accepted(moorage, block):
    if block.startswith("metadata:"):
        manifest = queue("team")
        manifest["metadata"] |= yaml.safe_load(block)["metadata"]
        assert moorage("queues", "-f", write(Path("queue.yaml"), manifest)).err == ""
    elif block.startswith("resources:"):
        manifest = pod("job")
        manifest["spec"]["containers"][0] |= yaml.safe_load(block)
        planned = json.loads(moorage("plan", "-f", write(Path("pod.yaml"), manifest), "-o", "json").out)
        assert [each["reason"] for each in planned["pending"]] == ["NoMatchingNode"]  # there is no node
    elif block.startswith("apiVersion:"):
        Path("objects.yaml").write_text(block)
        assert json.loads(moorage("plan", "-f", "objects.yaml", "-o", "json").out)["warnings"] == []
    else:
        Path("settings.yaml").write_text(block)
        assert moorage("queues", "-f", "examples/cluster", "--config", "settings.yaml").err == ""
