"""Past usage in `plan`, `why`, `queues` and `snapshot`."""

import json

import pytest

from tests.support import cluster
from tests.support.manifests import GPU, NOW, Result, minutes, node, obj, plan, pod, queue, write
from tests.support.usage import record

RIVALS = [node("n", gpu=8), queue("a"), queue("b")]
RIVALS += [pod("older", gpu=8, queue="a", age=2), pod("newer", gpu=8, queue="b", age=1)]
A_AHEAD = {"a": (16, 8), "b": (0, 8)}


@pytest.fixture
def past_of_a(moorage, tmp_path):
    """Returns the GPU-hours that `queues` says `a` used and is ahead, and the standard error."""

    def read(*records):
        printed = moorage("queues", "-f", write(tmp_path / "in", RIVALS, records), "--now", NOW, "-o", "json")
        past = json.loads(printed.out)["queues"][0]["pastUsage"]
        return past and (past["hoursUsed"][GPU], past["hoursAhead"][GPU]), printed.err

    return read


@pytest.mark.parametrize(
    "records, options, first",
    [
        ([], {}, "older"),
        ([record(**A_AHEAD)], {}, "newer"),
        ([record(**A_AHEAD)], {"settings": {"usageHalfLife": "0s"}}, "older"),
        ([record(**A_AHEAD, schedulers=["another"])], {"scheduler_names": ["default-scheduler"]}, "older"),
        ([record(**A_AHEAD) | {"metadata": {"name": "unlabelled"}}], {}, "older"),
    ],
)
def test_a_plan_goes_by_the_record(records, options, first):
    result = plan(RIVALS, records, **options)
    assert (result.placed, result.warnings) == ({first: "n"}, "")


def test_why_goes_by_the_record(moorage, tmp_path):
    file = write(tmp_path / "in", RIVALS, record(**A_AHEAD))
    assert "can start now" in moorage("why", "newer", "-f", file, "--now", NOW).out


def test_queues_shows_the_hours_decayed_to_the_present(past_of_a):
    assert past_of_a() == (None, "")
    assert past_of_a(record(**A_AHEAD)) == ((16, 8), "")
    assert past_of_a(record(**A_AHEAD, at=minutes(-168 * 60))) == ((8, 4), "")


def test_the_table_gains_two_columns_and_keeps_a_row_for_gpus_no_longer_wanted(moorage, tmp_path):
    def rows(*objects):
        printed = moorage("queues", "-f", write(tmp_path / "in", objects), "--now", NOW)
        return [line.split() for line in printed.out.splitlines()]

    released = ["QUEUE", "RESOURCE", "USED", "SHARE", "DEMAND", "QUOTA", "LIMIT", "STATE"]
    assert rows(RIVALS)[0] == released
    header, *body = rows(RIVALS, queue("c"), queue("d"), record(**A_AHEAD, c=(2.54, 2.54)))
    assert header == [*released, "HOURS-USED", "HOURS-AHEAD"]
    assert [[*row[:2], *row[-2:]] for row in body] == [
        ["a", "gpu", "16", "+8"],
        ["b", "gpu", "0", "-8"],
        ["c", "gpu", "2.5", "0"],
        ["d", "-", "-", "-"],
    ]


def test_pods_that_every_shard_counted_count_once(past_of_a):
    assert past_of_a(record("s-0", a=(16, 8)), record("s-1", a=(16, 12))) == ((16, 6), "")


@pytest.mark.parametrize(
    "other, cause",
    [
        (record("other", text="{"), "it is damaged"),
        (record("other", text='{"version": 2}'), "it has the format 2"),
        (record("other", a=(99, 0), at=minutes(-11)), "default/moorage-usage is newer"),
        (record("tenant/other", a=(99, 0), at=minutes(-1)), "default/moorage-usage is newer"),
    ],
)
def test_a_record_that_is_left_out_gets_a_warning(past_of_a, other, cause):
    hours, notices = past_of_a(record(**A_AHEAD), other)
    assert hours == (16, 8)
    assert f"ConfigMap/other: its past usage is left out: {cause}" in notices


def test_other_config_maps_are_skipped(past_of_a):
    assert "1 ConfigMap" in past_of_a(obj("v1", "ConfigMap", "settings", data={"usage.json": "{"}))[1]


def test_a_snapshot_carries_the_record_and_no_other_data(moorage, plane, api, tmp_path):
    stored = record(**A_AHEAD)
    stored["data"]["note"] = "hunter2"
    api.create_all([stored, obj("v1", "ConfigMap", "other", data={"key": "hunter2"})])
    text = moorage("snapshot", "--kubeconfig", plane.kubeconfig, "-o", "yaml").out
    assert "hunter2" not in text
    (tmp_path / "snapshot").write_text(text)
    files = tmp_path / "snapshot", write(tmp_path / "in", RIVALS)
    planned = moorage("plan", "-f", *files, "--now", NOW, "-o", "json")
    assert Result(json.loads(planned.out)).placed == {"newer": "n"}


def test_a_user_gets_the_record_that_the_schedulers_pod_names_or_goes_without(moorage, api, proxy, tmp_path):
    api.create_all([queue("a"), record(**A_AHEAD)])
    (settings := tmp_path / "settings.yaml").write_text("{}")

    def shown():
        printed = moorage(
            "queues", "--kubeconfig", proxy.kubeconfig, "--config", settings, "--now", NOW, "-o", "json"
        )
        past = {each["queue"]: each["pastUsage"] for each in json.loads(printed.out)["queues"]}["a"]
        return past and past["hoursUsed"], printed.err

    assert shown() == ({GPU: 16}, "")
    api.create(cluster.pod("scheduler", labels={"moorage.dev/past-usage-in": "moorage-usage"}))
    proxy.fault = lambda seen: 403 if "configmaps" in seen.path and "metadata.name" not in seen.path else None
    assert shown() == ({GPU: 16}, "")
    proxy.fault = lambda seen: 403 if "configmaps" in seen.path else None
    assert shown() == (None, "")
    proxy.fault = lambda seen: 400 if "configmaps" in seen.path else None
    assert shown() == (None, "moorage: left out configmaps: the API server answered 400: injected fault\n")
