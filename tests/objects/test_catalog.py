import copy
import json
import random
from pathlib import Path

import pytest
import yaml

from moorage.model.groups import Dialect, Group
from moorage.model.tasks import Task
from moorage.objects import catalog, keys, kinds
from tests.support.catalogs import VOLCANO, Model, bare_pod, manifest, owned_by, priority_class

EVERY_KIND = yaml.safe_load((Path(__file__).parent / "every_kind.yaml").read_text())
MANUAL = (Path(__file__).parents[2] / "docs" / "objects.md").read_text()
TEXTS = [
    "",
    "x",
    "-1",
    "0",
    "1e999999999",
    "9" * 5000,
    "NaN",
    "100%",
    "0-99999",
    "[" * 3000,
    "\x1b\u0663",
    "9999-12-31T23:59:59-23:00",
]
NUMBERS = [-1, 0, 2**31, 2**63, -(10**400), 0.5, float("inf"), float("nan")]
HOSTILE = [*TEXTS, *NUMBERS, None, True, [], {}, [None], [[]], {"x": None}, {"x": {}}, {7: 7}]


def slots(value):
    """Yield (parent, key) for every value nested in a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def damaged(document, rng):
    document = copy.deepcopy(document)
    places = [
        (parent, key)
        for parent, key in slots(document)
        if parent is not document and parent is not document["metadata"]
    ]
    for parent, key in rng.sample(places, min(len(places), rng.randint(1, 3))):
        alike = TEXTS if isinstance(parent[key], str) else NUMBERS
        parent[key] = copy.deepcopy(rng.choice(alike if rng.random() < 0.6 else HOSTILE))
    return document


def test_the_sample_has_every_kind_and_only_the_expected_warning():
    present = {kinds.kind_of(each["apiVersion"], each["kind"]) for each in EVERY_KIND}
    assert {kind for kind in kinds.KINDS if not kind.owner} <= present
    (clash,) = Model(*EVERY_KIND).catalog.warnings()
    assert "scheduling.x-k8s.io/v1alpha1 object is ignored" in clash.message


@pytest.mark.parametrize("seed", range(10))
def test_the_model_depends_only_on_the_final_objects(seed):
    """Holds for malformed objects too, and for any order of adds, updates and deletes."""
    rng, model, present = random.Random(seed), Model(live=True), {}
    for _ in range(400):
        which = rng.randrange(len(EVERY_KIND))
        document = EVERY_KIND[which]
        if rng.random() < 0.2:
            present.pop(which, None)
            model.remove(document)
        else:
            present[which] = damaged(document, rng) if rng.random() < 0.7 else document
            model.put(present[which])
        assert catalog.READER_ERROR not in model.warnings
    left = rng.sample(list(present.values()), len(present))
    assert model.state == Model(*left, live=True).state
    for document in EVERY_KIND:
        model.remove(document)
    assert model.state == ({}, "")


@pytest.mark.parametrize("text", ["null", "7", "[]", '{"metadata": 7}', '{"spec": {"priority": 1e999}}'])
def test_any_json_decodes(text):
    assert [kind.decode(text.encode()).metadata.name for kind in kinds.KINDS] == [""] * len(kinds.KINDS)


def test_an_exception_in_a_reader_keeps_the_last_version():
    model = Model(bare_pod(limits={"cpu": 1}, nodeName="n"))
    assert model.put(bare_pod(limits={"cpu": 16**5000}, nodeName="n")) == []
    assert model.warnings.startswith(f"Pod/p: {catalog.READER_ERROR}")


def test_only_changes_become_events():
    job = manifest("batch/v1", "Job")
    model = Model(job, bare_pod(metadata=owned_by(job), priorityClassName="high"))
    assert model.put(job | {"metadata": {"name": "x", "resourceVersion": "8"}, "status": {"active": 1}}) == []
    assert model.put(bare_pod(metadata=owned_by(job), priorityClassName="high", hostname="new")) == []
    assert model.put(priority_class("other", 1)) == []
    assert [task.priority for task in model.put(priority_class("high", 9))] == [9]


def test_equal_pods_share_one_requirements_object():
    renamed = bare_pod("c", containers=[{"name": "other", "resources": {"limits": {"cpu": "2000m"}}}])
    model = Model(bare_pod("a", limits={"cpu": 2}), bare_pod("b", {"i": "1"}, limits={"cpu": 2}), renamed)
    assert len({id(task.requirements) for task in model[Task].values()}) == 1


def test_secrets_are_not_kept():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "gpu-fraction": "0.5"}
    document = bare_pod(
        "p", {}, annotations, containers=[{"name": "c", "env": [{"name": "A", "value": "hunter2"}]}]
    )
    store = catalog.Catalog()
    events = store.put(kinds.POD, kinds.POD.decode(json.dumps(document).encode()))
    kept = repr((store.get(kinds.POD, "default/p"), events))
    assert "gpu-fraction" in kept
    assert "hunter2" not in kept


def test_an_ignored_resource_is_neither_a_share_nor_an_obstacle():
    limits = {"volcano.sh/vgpu-cores": 10, "volcano.sh/gpu-memory": 10}
    model = Model(bare_pod(limits=limits), bare_pod("q"))
    assert model.task().obstacle.reason == "InvalidRequest"
    (task,) = model.catalog.ignore(frozenset(limits))
    assert (task.obstacle, task.requirements.share) == (None, None)


def test_pods_of_other_schedulers_are_foreign_and_get_no_warnings():
    model = Model(
        bare_pod("a", schedulerName="moorage"),
        bare_pod("b", limits={"cpu": "x"}),
        names=frozenset({"moorage"}),
    )
    assert [(task.ours, task.foreign) for task in model[Task].values()] == [(True, False), (False, True)]
    assert not model.warnings


def test_a_name_conflict_prefers_volcano_and_falls_back_to_kai():
    volcano = manifest(VOLCANO, "PodGroup")
    model = Model(manifest("scheduling.run.ai/v2alpha2", "PodGroup"), volcano)
    assert (model.only(Group).dialect, len(model.catalog.new_warnings())) == (Dialect.VOLCANO, 1)
    model.remove(volcano)
    assert (model.only(Group).dialect, model.warnings) == (Dialect.KAI, "")


def test_a_warning_is_new_only_once():
    model, bad = Model(), {"gpu-fraction": "half"}
    counts = []
    for labels, annotations in [({}, bad), ({"changed": "yes"}, bad), ({}, {}), ({}, bad)]:
        model.put(bare_pod("p", labels, annotations))
        counts.append(len(model.catalog.new_warnings()))
    assert counts == [1, 0, 0, 1]


def test_the_manual_names_every_kind_and_key():
    names = [kind.kind for kind in kinds.KINDS] + sorted(keys.READ_ANNOTATIONS | keys.READ_LABELS)
    assert [name for name in names if name not in MANUAL] == []
