import json

import msgspec
import pytest

from moorage.kube.listing import identify
from moorage.kube.nesting import DEEPEST, pruned


def nested(levels, inside=b"1"):
    return b"[" * levels + inside + b"]" * levels


@pytest.mark.parametrize(
    "document, expected",
    [
        (nested(DEEPEST), nested(DEEPEST)),
        (nested(DEEPEST + 1), nested(DEEPEST, b"null")),
        (nested(DEEPEST, b'{"a":["]"]},2,[]'), nested(DEEPEST, b"null,2,null")),
        (json.dumps(['\\"' + "[" * 500]).encode(),) * 2,
    ],
    ids=["fits", "too deep", "siblings", "brackets in a string"],
)
def test_only_what_is_too_deep_is_pruned(document, expected):
    assert pruned(document) == expected


def test_an_object_is_identified_whatever_its_depth():
    assert identify(msgspec.Raw(b'{"spec":%b,"metadata":{"name":"a"}}' % nested(9000))).name == "a"
