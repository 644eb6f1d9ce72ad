"""Volcano's vGPU scheme in plans."""

import random
from collections import Counter

import pytest

from moorage import Quantity, allocated_fraction
from moorage.model.gpus import GPU, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER
from moorage.objects import keys
from tests.support import manifests
from tests.support.manifests import gang, plan, queue
from tests.support.vgpu import ask, offer


def node(name="n", **options):
    resources, annotations = offer(**options)
    return manifests.node(name, other=resources, annotations=annotations)


def pod(name, memory=None, percent=None, cores=None, number=1, **options):
    return manifests.pod(name, other=ask(memory, percent, cores, number), **options)


def running(name, card, memory, cores=0, **options):
    record = {keys.VGPU_IDS: f"GPU-{card},NVIDIA,{memory},{cores}:"}
    return pod(name, memory, cores=cores, on="n", annotations=record, **options)


def cards(result):
    return {name: row["gpus"] for name, row in result.by_name("placements").items()}


@pytest.mark.parametrize(
    "there, asked, expected",
    [
        ([(0, 600)], {"memory": 400}, ["GPU-0"]),
        ([(0, 600)], {"memory": 401}, ["GPU-1"]),
        ([(1, 600)], {"percent": 40, "memory": 999}, ["GPU-1"]),
        ([(0, 1)], {}, ["GPU-1"]),
        ([(0, 600)], {"memory": 400, "number": 2}, ["GPU-0", "GPU-1"]),
        ([(0, 800, 10)], {"memory": 100, "cores": 90}, ["GPU-0"]),
        ([(0, 800, 60), (1, 100, 10)], {"memory": 100, "cores": 50}, ["GPU-1"]),
        ([(0, 800, 60)], {"memory": 100, "cores": 50, "number": 2}, None),
        ([(0, 100, 60), (1, 950, 10)], {"memory": 100, "cores": 50}, None),
        ([(0, 100)], {"memory": 100, "cores": 100}, ["GPU-1"]),
        ([(0, 100, 100)], {"memory": 100}, ["GPU-1"]),
        ([(0, 100, 50), (0, 100, 50)], {"memory": 100}, ["GPU-1"]),
        ([(0, 1), (0, 1), (0, 1)], {"memory": 1}, ["GPU-1"]),
        ([], {"memory": 1001}, None),
        ([], {"memory": 1, "number": 3}, None),
    ],
)
def test_a_card_needs_the_memory_the_cores_and_a_slot(there, asked, expected):
    others = [running(f"r{index}", *each) for index, each in enumerate(there)]
    result = plan(node(slots=3), others, pod("p", **asked))
    assert cards(result).get("p") == expected and not result.warnings
    assert result.waiting == ({} if expected else {"p": "InsufficientResources"})


@pytest.mark.parametrize(
    "selector, asked, expected",
    [
        ({keys.VGPU_TYPES: "a100, h100"}, {}, ["GPU-1"]),
        ({keys.VGPU_TYPES: "A100", keys.VGPU_NOT_UUIDS: "GPU-1"}, {}, ["GPU-2"]),
        ({keys.VGPU_NOT_TYPES: "t4"}, {"number": 2}, ["GPU-1", "GPU-2"]),
        ({keys.VGPU_UUIDS: "GPU-0,GPU-2"}, {"memory": 500}, ["GPU-2"]),
        ({keys.VGPU_UUIDS: " , "}, {}, ["GPU-0"]),
        ({keys.VGPU_UUIDS: "GPU-0"}, {"memory": 500}, None),
        ({keys.VGPU_UUIDS: "GPU-1"}, {"cores": 60}, None),
        ({keys.VGPU_TYPES: "T4"}, {"number": 2}, None),
        ({keys.VGPU_UUIDS: "GPU"}, {}, None),
    ],
)
def test_a_pod_gets_only_cards_of_the_types_and_uuids_that_it_selects(selector, asked, expected):
    register = "".join(
        f"GPU-{i},10,1000,NVIDIA-{name},true:" for i, name in enumerate(("T4", "A100", "A100"))
    )
    mixed = manifests.node("n", other=offer(cards=3)[0], annotations={keys.VGPU_REGISTER: register})
    selecting = pod("p", annotations=selector, **{"memory": 400} | asked)
    result = plan(
        mixed, manifests.node("other", gpu=2), running("a", 0, 600), running("b", 1, 100, 50), selecting
    )
    assert cards(result).get("p") == expected and not result.warnings


@pytest.mark.parametrize(
    "uuid, victims", [("GPU-0", ["r0"]), ("GPU-1", ["r1"]), ("GPU-2", []), ("absent", [])]
)
def test_preemption_frees_only_a_card_that_the_pod_selects(uuid, victims):
    others = [running(f"r{index}", index, 900, preemptible=True) for index in range(2)]
    result = plan(node(cards=3), others, pod("p", 500, priority=9, annotations={keys.VGPU_UUIDS: uuid}))
    assert list(result.evicted) == victims and cards(result) == ({} if uuid == "absent" else {"p": [uuid]})


@pytest.mark.parametrize("seed", range(8))
def test_no_card_is_overbooked_and_no_pod_that_fits_waits(seed):
    rng = random.Random(seed)
    asks = {
        f"p{index}": (rng.choice([50, 200, 450]), rng.choice([0, 10, 35, 60]), rng.choice([1, 1, 2]))
        for index in range(40)
    }
    result = plan(
        [node(name, cards=3, slots=4, prefix=name) for name in "ab"],
        [pod(name, memory, cores=cores, number=number) for name, (memory, cores, number) in asks.items()],
    )
    used = {f"{name}-{index}": Counter() for name in "ab" for index in range(3)}
    for name, taken in cards(result).items():
        assert len(set(taken)) == asks[name][2]
        for card in taken:
            used[card].update(memory=asks[name][0], cores=asks[name][1], slots=1)
    assert all(each <= Counter(memory=1000, cores=100, slots=4) for each in used.values())
    for memory, cores, number in map(asks.get, result.waiting):
        room = Counter(memory=1000 - memory, cores=100 - max(cores, 1), slots=3)
        assert all(sum(used[f"{name}-{i}"] <= room for i in range(3)) < number for name in "ab")


@pytest.mark.parametrize(
    "asked, paid",
    [
        ({"percent": 50, "cores": 30, "number": 2}, ["1", "81558", "60", "2"]),
        ({"memory": 1001, "cores": 100}, ["1", "1001", "100", "1"]),
    ],
)
def test_queues_pay_for_the_part_of_each_card_and_for_memory_cores_and_slots(asked, paid):
    result = plan(node(size=81559), queue("q"), pod("p", queue="q", **asked), manifests.pod("whole", gpu=1))
    allocated = result.by_name("queues")["q"]["allocated"]
    assert [allocated[name] for name in (GPU, VGPU_MEMORY, VGPU_CORES, VGPU_NUMBER)] == paid
    assert result.waiting == {"whole": "InsufficientResources"}


@pytest.mark.parametrize("limit", [{VGPU_MEMORY: 1100}, {VGPU_CORES: 45}, {VGPU_NUMBER: 2}, {GPU: "1100m"}])
@pytest.mark.parametrize("size", [{"memory": 500}, {"percent": 50}])
def test_a_queues_limit_holds_in_each_resource(limit, size):
    waiting = [pod(f"p{index}", cores=20, queue="q", **size) for index in range(3)]
    assert plan(node(), queue("q", capability=limit), waiting).waiting == {"p2": "QueueLimit"}


@pytest.mark.parametrize("size", [{"memory": 500}, {"percent": 50}])
def test_a_limit_on_a_model_counts_vgpu_cards(size):
    labelled = node()
    labelled["metadata"]["labels"]["nvidia.com/gpu.product"] = "H100"
    limited = queue("q", annotations={"moorage.dev/gpu-models": "H100: {limit: 1}"})
    waiting = [pod(f"p{index}", queue="q", **size) for index in range(3)]
    assert plan(labelled, limited, waiting).waiting == {"p2": "QueueLimit"}


def test_a_percentage_goes_to_the_cards_on_which_its_queue_can_afford_it():
    sized = node("large", size=8000), node("small")
    waiting = [pod(f"p{index}", percent=50, queue="q") for index in range(3)]
    assert plan(sized, queue("q", capability={VGPU_MEMORY: 1000}), waiting).placed == dict.fromkeys(
        ("p0", "p1"), "small"
    )


@pytest.mark.parametrize(
    "asked, victims", [({"memory": 600}, ["big"]), ({"memory": 100, "cores": 50}, ["busy"])]
)
def test_preemption_frees_what_the_card_lacks(asked, victims):
    result = plan(
        node(),
        running("big", 0, 600, 5, preemptible=True),
        running("busy", 0, 100, 80, preemptible=True),
        running("stays", 1, 950),
        pod("urgent", priority=9, **asked),
    )
    assert list(result.evicted) == victims and cards(result) == {"urgent": ["GPU-0"]}


@pytest.mark.parametrize("quota", [{VGPU_MEMORY: 1000}, {VGPU_CORES: 60}, {GPU: 1}, None])
def test_a_queue_reclaims_its_part(quota):
    borrowed = [running(f"b{index}", index % 2, 500, 30, queue="b", preemptible=True) for index in range(4)]
    queues = [queue(name, deserved=quota or {}) for name in "ab"]
    result = plan(node(), queues, borrowed, gang("g", 2, queue="a", other=ask(percent=50, cores=30)))
    assert list(result.evicted.values()) == ["Reclaimed"] * 2 and result.placed.keys() == {"g-0", "g-1"}


@pytest.mark.parametrize(
    "manifest, reason, cause",
    [
        (pod("p", 100, number=None), "InvalidRequest", "no card"),
        (pod("p", percent=101), "InvalidRequest", "above 100"),
        (pod("p", cores=101), "InvalidRequest", "above 100"),
        (pod("p", gpu=1), "InvalidRequest", "whole GPUs too"),
        (pod("p", fraction=0.5), "InvalidRequest", "both in KAI's"),
        (pod("p", annotations={keys.VGPU_MODE: "mig"}), "Unsupported", "only hami-core"),
        (
            pod("p", initContainers=[{"name": "i", "resources": {"limits": ask()}}]),
            "Unsupported",
            "one container",
        ),
    ],
)
def test_a_request_that_the_plugin_could_not_serve_says_why(manifest, reason, cause):
    result = plan(node(), manifest)
    assert result.waiting == {"p": reason} and cause in result.warnings


@pytest.mark.parametrize(
    "register, usable, warning",
    [
        ("GPU-0,10,1000,T4,false,hami-core:GPU-1,10,1000,T4,true,hami-core:", ["GPU-1"], ""),
        ("GPU-0,10,1000,T4,true:GPU-1,10,1000,T4,true:", ["GPU-0", "GPU-1"], ""),
        ("GPU-0,10,1000,T4,true,mig:GPU-1,10,1000,T4,true,hami-core:", ["GPU-1"], "not handed out"),
        ("GPU-0,10,x,T4,true,hami-core:junk:GPU-1,10,1000,T4,true,hami-core", ["GPU-1"], "'junk'"),
        ("GPU-0,10,500,T4,true:GPU-1,10,1000,T4,true:", ["GPU-0", "GPU-1"], "differ in size"),
        (":::", [], ""),
    ],
)
def test_only_the_healthy_cards_of_the_register_are_used(register, usable, warning):
    registered = manifests.node("n", other=offer()[0], annotations={keys.VGPU_REGISTER: register})
    result = plan(registered, pod("a"), pod("b"))
    assert sorted(card for (card,) in cards(result).values()) == usable
    assert warning in result.warnings and bool(warning) == bool(result.warnings)


def test_a_register_left_by_an_earlier_plugin_does_not_hide_the_nodes_gpus():
    replaced = manifests.node("n", gpu=2, other={VGPU_NUMBER: 0}, annotations=offer()[1])
    assert plan(replaced, manifests.pod("half", fraction=0.5), pod("p")).placed == {"half": "n"}


@pytest.mark.parametrize(
    "record, placed",
    [
        ("GPU-0,NVIDIA,300,0:;GPU-0,NVIDIA,300,0:", {"p0": ["GPU-1"], "p1": ["GPU-1"]}),
        (";GPU-1,NVIDIA,0,0:", {"p0": ["GPU-0"], "p1": ["GPU-0"]}),
        ("GPU-0,NVIDIA,500,0:GPU-1,NVIDIA,500,0:", {"p0": ["GPU-0"], "p1": ["GPU-1"]}),
    ],
)
def test_a_running_pod_counts_as_its_record_says(record, placed):
    bound = pod("old", 100, on="n", annotations={keys.VGPU_IDS: record})
    assert cards(plan(node(), bound, [pod(f"p{index}", 500) for index in range(3)])) == placed


def test_the_python_api_gives_the_part_of_a_card():
    assert (
        allocated_fraction(pod("p", 250), node())
        == allocated_fraction(pod("p", percent=25))
        == Quantity("250m")
    )
