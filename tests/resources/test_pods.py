import doctest
from pathlib import Path

import pytest

import moorage
from moorage import Resources, pod_request, qos_class

MANUAL = Path(__file__).parents[2] / "docs" / "python-api.md"


def asks(cpu=None, memory=None, limits=None, **fields):
    requests = {name: amount for name, amount in {"cpu": cpu, "memory": memory}.items() if amount is not None}
    return {"resources": {"requests": requests, "limits": limits}, **fields}


def sidecar(cpu):
    return asks(cpu, restartPolicy="Always")


FIXED = asks(limits={"cpu": 1, "memory": "1Gi"})


@pytest.mark.parametrize(
    ("spec", "whole", "once_started"),
    [
        ({"containers": [asks(1), asks(2)]}, 3, 3),
        ({"containers": [asks(limits={"cpu": 2})]}, 2, 2),
        ({"containers": [asks(0, limits={"cpu": 2})]}, 0, 0),
        ({"containers": [asks(1)], "initContainers": [asks(3), asks(2)]}, 3, 1),
        ({"containers": [asks(1)], "initContainers": [sidecar(1), asks(3)]}, 4, 2),
        ({"containers": [asks(1)], "initContainers": [asks(3), sidecar(1)]}, 3, 2),
        ({"containers": [asks(1)], "initContainers": [asks(3)], "overhead": {"cpu": 1}}, 4, 2),
        ({"containers": [asks(1)], "overhead": {"cpu": 1}, **asks(5)}, 6, 6),
        ({"containers": [{}], **asks(limits={"cpu": 5})}, 5, 5),
        ({"containers": [asks(1)], **asks(limits={"cpu": 5})}, 1, 1),
    ],
)
def test_request(spec, whole, once_started):
    assert pod_request({"spec": spec}) == Resources(cpu=whole)
    assert pod_request(spec, init_containers=False) == Resources(cpu=once_started)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"containers": [{}]}, "BestEffort"),
        ({"containers": [asks(0, limits={"nvidia.com/gpu": 1})]}, "BestEffort"),
        ({"containers": [FIXED]}, "Guaranteed"),
        ({"containers": [FIXED], "initContainers": [{}]}, "Burstable"),
        ({"containers": [asks(limits={"cpu": 1})]}, "Burstable"),
        ({"containers": [asks("500m", limits={"cpu": 1, "memory": 1})]}, "Burstable"),
        ({"containers": [{}], **FIXED}, "Guaranteed"),
        ({"containers": [asks("500m")], **FIXED}, "Burstable"),
    ],
)
def test_qos_class(spec, expected):
    assert qos_class({"spec": spec}) == expected


def test_the_manual_is_right_and_complete():
    text = MANUAL.read_text()
    examples = doctest.DocTestParser().get_doctest(text.replace("```", ""), {}, MANUAL.name, str(MANUAL), 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 0) == (0, True)
    assert [name for name in moorage.__all__ if name not in text or not hasattr(moorage, name)] == []
