"""The manual's tables of flags and of settings are complete, and show the real defaults."""

import re

import typer
import yaml

from moorage.cli.run import run
from moorage.model.settings import Settings
from tests.support.manual import ROOT


def first_table(page):
    """Returns each row's default, by the names in its first cell."""
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", (ROOT / "docs" / page).read_text(), re.MULTILINE)[1]
    rows = (line.split("|")[1:3] for line in table.splitlines())
    return {name: default.strip(" `") for names, default in rows for name in re.findall("`(.+?)`", names)}


def test_the_table_of_flags_matches_the_command():
    app = typer.Typer(add_completion=False)
    app.command()(run)
    options = typer.main.get_command(app).params
    shown = first_table("running.md")
    assert shown.keys() == {name for option in options for name in option.opts + option.secondary_opts}
    for option in options:
        if isinstance(option.default, bool):
            assert shown[option.opts[0]] == ("on" if option.default else "off")
        elif option.default not in (None, ""):
            assert shown[option.opts[0]] == str(option.default)


def test_the_table_of_settings_matches_the_file_of_defaults():
    defaults = yaml.safe_load((ROOT / "examples/settings/defaults.yaml").read_text())
    assert len(defaults) == len(Settings.__struct_fields__)
    assert {key: yaml.safe_load(text) for key, text in first_table("settings.md").items()} == defaults
