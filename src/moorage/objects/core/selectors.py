"""Label and node selectors, checked as the API server checks them. An invalid one raises ValueError."""

import re
from collections.abc import Mapping

from moorage.model.selectors import NodeTerm, Operator, Requirement, Selector, whole_number
from moorage.objects.scalars import one_of, quoted
from moorage.objects.wire import meta

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/)?{_NAME}")
LABEL_VALUE = re.compile(rf"(?:{_NAME})?")

_NODE_OPERATORS = tuple(Operator)
_LABEL_OPERATORS = (Operator.IN, Operator.NOT_IN, Operator.EXISTS, Operator.DOES_NOT_EXIST)


def label_key(key: str) -> str:
    if not _KEY.fullmatch(key):
        raise ValueError(f"{quoted(key)} is not a valid label key")
    return key


def exact_selector(labels: Mapping[str, str]) -> Selector:
    for key, value in labels.items():
        label_key(key)
        _check_value(value)
    return Selector.of(labels)


def label_selector(selector: meta.LabelSelector) -> Selector:
    expressions = tuple(_requirement(each, _LABEL_OPERATORS) for each in selector.match_expressions)
    return Selector(exact_selector(selector.match_labels).requirements + expressions)


def optional_selector(selector: meta.LabelSelector | None) -> Selector | None:
    return None if selector is None else label_selector(selector)


def node_terms(selector: meta.NodeSelector) -> tuple[NodeTerm, ...]:
    if not selector.node_selector_terms:
        raise ValueError("nodeSelectorTerms needs at least one term")
    return tuple(node_term(term) for term in selector.node_selector_terms)


def node_term(term: meta.NodeSelectorTerm) -> NodeTerm:
    return NodeTerm(
        tuple(_requirement(each, _NODE_OPERATORS) for each in term.match_expressions),
        tuple(_name_requirement(each) for each in term.match_fields),
    )


def _check_value(value: str) -> None:
    if not LABEL_VALUE.fullmatch(value):
        raise ValueError(f"{quoted(value)} is not a valid label value")


def _requirement(wire: meta.Requirement, allowed: tuple[Operator, ...]) -> Requirement:
    key, operator, values = label_key(wire.key), one_of("operator", wire.operator, allowed), wire.values
    if operator in (Operator.GT, Operator.LT):
        if len(values) != 1 or whole_number(values[0]) is None:
            raise ValueError(f"{operator} on {key} needs exactly one whole number")
    elif operator in (Operator.IN, Operator.NOT_IN):
        if not values:
            raise ValueError(f"{operator} on {key} needs at least one value")
    elif values:
        raise ValueError(f"{operator} on {key} takes no values")
    for value in values:
        _check_value(value)
    return Requirement(key, operator, values)


def _name_requirement(wire: meta.Requirement) -> Requirement:
    if wire.key != "metadata.name":
        raise ValueError(f"matchFields can only select on metadata.name, not {quoted(wire.key)}")
    if len(wire.values) != 1:
        raise ValueError("matchFields needs exactly one value")
    operator = one_of("operator", wire.operator, (Operator.IN, Operator.NOT_IN))
    return Requirement(wire.key, operator, wire.values)
