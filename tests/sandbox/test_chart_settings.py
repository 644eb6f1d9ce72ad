"""The chart refuses the settings that the scheduler would refuse, and hands it the rest unchanged."""

import json
import re

import pytest
import yaml

from moorage.errors import InputError
from moorage.objects.settings import fields, parse_settings, volcano
from tests.support.chart import CHART, ROOT, helm_template

SCHEMA = json.loads((CHART / "values.schema.json").read_text())
EXAMPLE = (ROOT / "examples/settings/volcano-scheduler.conf").read_text()
PLUGIN = "actions: allocate\ntiers: [{plugins: [{name: %s, arguments: {%s}}]}]"


def parsed(text):
    return parse_settings(text.encode(), "settings.yaml")


def is_accepted(settings):
    try:
        parsed(json.dumps(settings))
    except InputError:
        return False
    return True


def settings_file(helm_version=4, **values):
    result = helm_template(values=json.dumps(values), helm_version=helm_version)
    assert result.returncode == 0, result.stderr
    (data,) = (
        one["data"]
        for one in yaml.safe_load_all(result.stdout)
        if one and "settings.yaml" in one.get("data", ())
    )
    return data["settings.yaml"]


def test_the_schema_has_every_setting_choice_and_action():
    rules = SCHEMA["properties"]["settings"]["properties"]
    assert rules.keys() == {*fields._READERS, *volcano._KEYS}
    for key, rule in rules.items():
        if "enum" in rule:
            with pytest.raises(InputError) as refusal:
                parsed(f"{key}: unknown")
            assert set(str(refusal.value).partition("one of ")[2].split(", ")) == set(rule["enum"]) - {None}
    actions = {*volcano._ALWAYS_ON_ACTIONS, *volcano._SWITCHED_ACTIONS, "elect"}
    assert set(SCHEMA["definitions"]["action"]["enum"]) == actions


@pytest.mark.parametrize(
    "value",
    [True, "off", 0, 2, -1, 0.5, "0.25", "1h30m", "7d", "-5m", "9999999h", "", "UTC", ["a"], [""]]
    + [{"night": window} for window in ("22:00-6:00", "22:00-25:00")],
    ids=repr,
)
def test_the_schema_refuses_the_values_that_the_scheduler_refuses(value):
    errors = helm_template(values=json.dumps({"settings": dict.fromkeys(fields._READERS, value)})).stderr
    refused = set(re.findall(r"at '/settings/(\w+)", errors))
    assert refused == {key for key in fields._READERS if not is_accepted({key: value})}


@pytest.mark.parametrize("helm_version", [3, 4])
def test_volcanos_configuration_reaches_the_scheduler_as_it_is(helm_version):
    dump = yaml.safe_dump({"kind": "ConfigMap", "data": {"volcano-scheduler.conf": EXAMPLE}})
    own = {"coexist": True, "preemptibleByDefault": False, "timeZone": "Europe/Paris"}
    expected = parsed(json.dumps(yaml.safe_load(EXAMPLE) | own))
    assert not expected[0].reclaim
    for values in (
        {"volcanoConfig": EXAMPLE, "settings": own},
        {"volcanoConfig": dump, "settings": own},
        {"settings": yaml.safe_load(EXAMPLE) | own},
    ):
        settings, warnings = parsed(settings_file(helm_version, **values))
        assert (settings, set(warnings)) == (expected[0], set(expected[1]))


def test_the_defaults_reach_the_scheduler():
    defaults = yaml.safe_load((ROOT / "examples/settings/defaults.yaml").read_text())
    assert parsed(settings_file(settings=defaults)) == parsed(settings_file()) == parsed("")


@pytest.mark.parametrize(
    "where, text, named",
    [
        ("settings", "holdafter: 5m", "holdafter"),
        ("settings", "timeZone: Europe/Pariss", "Pariss"),
        ("settings", "{actions: 'allocate, reclam', tiers: []}", "reclam"),
        ("settings", "configurations: []", "actions"),
        ("volcanoConfig", "actions: [allocate", "YAML"),
        ("volcanoConfig", "actions: allocate", "tiers"),
        ("volcanoConfig", EXAMPLE + "polcy: spread", "polcy"),
        ("volcanoConfig", EXAMPLE + "policy: sprad", "sprad"),
        ("volcanoConfig", EXAMPLE + "ignoredResources: a", "ignoredResources"),
        ("volcanoConfig", "actions: allocate\ntiers: [{plugins: [{nme: gang}]}]", "name"),
        ("volcanoConfig", PLUGIN % ("sla", "sla-waiting-time: 1d"), "sla-waiting-time"),
        ("volcanoConfig", PLUGIN % ("tdm", "tdm.evict.period: 5"), "tdm.evict.period"),
        ("volcanoConfig", PLUGIN % ("tdm", "tdm.revocable-zone.a: night"), "tdm.revocable-zone.a"),
    ],
    ids=lambda value: value[-24:],
)
def test_helm_names_a_mistake_that_would_stop_the_scheduler(where, text, named):
    with pytest.raises(InputError):
        parsed(text)
    result = helm_template(values=json.dumps({where: yaml.safe_load(text) if where == "settings" else text}))
    assert result.returncode != 0
    assert named in result.stderr
