"""No input makes a reader fail in any way but InputError."""

import contextlib
import copy
import json
import os
from pathlib import Path

import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from moorage.errors import InputError
from moorage.objects.settings import parse_settings
from moorage.objects.text.stream import documents
from moorage.views.text import json_text
from tests.support.manifests import plan

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = [
    path.read_bytes() for folder in ("cluster", "settings") for path in sorted((EXAMPLES / folder).iterdir())
]
MANIFESTS = [
    each
    for path in sorted((EXAMPLES / "cluster").iterdir())
    for document in yaml.safe_load_all(path.read_text())
    for each in document.get("items", [document])
]
TEXTS.append(json.dumps(MANIFESTS[-2:]).encode())

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
syntax = st.sampled_from(
    [*b"{ } [ ] : , & * ! | > ' \" # --- <<: \\ud800 !!binary ? % \xff \x00".split(), b"\n", b"\t"]
)
scalars = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([2**70, "1e400", "nan", "0.5", ""])
values = st.recursive(
    scalars | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


@st.composite
def damaged_texts(draw):
    text = bytearray(draw(st.sampled_from(TEXTS)))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        text[start : start + draw(st.integers(0, 12))] = draw(syntax | st.binary(max_size=3))
    return bytes(text)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@fuzz
@given(damaged_texts())
def test_damaged_text_is_read_or_refused_by_name(text):
    for read in (lambda: list(documents(text, "file")), lambda: parse_settings(text, "file")):
        try:
            read()
        except InputError as error:
            assert str(error).startswith("file")


@fuzz
@given(st.dictionaries(st.text("abc-.", min_size=1), values, min_size=1))
@example({"a": {"<<": 1}})
def test_yaml_and_json_give_back_what_was_written(value):
    value = json.loads(json.dumps(value).replace(str(2**70), "7"))
    for text in (yaml.safe_dump(value), json.dumps(value)):
        assert [each.value for each in documents(text.encode(), "file")] == [value]


@fuzz
@given(st.data())
def test_a_damaged_object_is_planned_or_refused(data):
    manifest = copy.deepcopy(data.draw(st.sampled_from(MANIFESTS)))
    parent, key = data.draw(st.sampled_from([slot for slot in slots(manifest) if slot[1] != "kind"]))
    parent[key] = data.draw(values)
    with contextlib.suppress(InputError):
        result = plan(MANIFESTS[0], manifest)
        assert not result.placed.keys() & result.waiting.keys()
        assert json.loads(json_text(result.document)) == result.document
