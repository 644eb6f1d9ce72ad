"""Which pods a term means, and which of many terms mean a pod."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from moorage.model.needs import PodTerm
from moorage.model.selectors import Labels, Operator
from moorage.model.tasks import Task

T = TypeVar("T", bound=Hashable)

Anchor = tuple[str, tuple[str, ...]]  # a label that a matching pod has, and the values that it may have

NAMESPACE = ""  # as an anchor's label, which no real one is called
_NAME_LABEL = "kubernetes.io/metadata.name"


class Namespaces:
    """One that has not been seen has only the label that the API server gives them all."""

    def __init__(self) -> None:
        self._labels: dict[str, Labels] = {}

    def set_labels(self, name: str, labels: Labels) -> bool:
        """Returns whether that changed anything."""
        before = self._labels_of(name)
        if labels:
            self._labels[name] = {**labels, _NAME_LABEL: name}
        else:
            self._labels.pop(name, None)
        return before != self._labels_of(name)

    def means(self, term: PodTerm, task: Task) -> bool:
        if term.selector is None:
            return False
        if task.namespace not in term.namespaces and (
            term.namespace_selector is None
            or not term.namespace_selector.matches(self._labels_of(task.namespace))
        ):
            return False
        return term.selector.matches(task.labels)

    def _labels_of(self, name: str) -> Labels:
        return self._labels.get(name) or {_NAME_LABEL: name}


def anchors_of(terms: Iterable[PodTerm]) -> list[Anchor]:
    """A pod that all these terms mean has every one of these. Labels narrow more than namespaces do."""
    by_label: list[Anchor] = []
    by_namespace: list[Anchor] = []
    for term in terms:
        if term.selector is None:
            return [(NAMESPACE, ())]
        for wanted in term.selector.requirements:
            if wanted.operator is Operator.IN:
                by_label.append((wanted.key, tuple(dict.fromkeys(wanted.values))))
        if term.namespace_selector is None:
            by_namespace.append((NAMESPACE, tuple(dict.fromkeys(term.namespaces))))
    return by_label or by_namespace


class TermIndex(Generic[T]):
    """Each item is filed under one anchor, so a pod is tested only against terms that might mean it."""

    def __init__(self) -> None:
        self._filed: dict[tuple[str, str], dict[T, None]] = {}
        self._unanchored: dict[T, None] = {}
        self._anchors: dict[T, Anchor] = {}

    def add(self, item: T, terms: Iterable[PodTerm]) -> None:
        anchor = min(anchors_of(terms), key=self._crowding, default=None)
        if anchor is None:
            self._unanchored[item] = None
            return
        key, values = self._anchors[item] = anchor
        for value in values:
            self._filed.setdefault((key, value), {})[item] = None

    def remove(self, item: T) -> None:
        self._unanchored.pop(item, None)
        key, values = self._anchors.pop(item, (NAMESPACE, ()))
        for value in values:
            del self._filed[key, value][item]
            if not self._filed[key, value]:
                del self._filed[key, value]

    def candidates(self, task: Task) -> list[T]:
        filed = self._filed
        found = [*self._unanchored, *filed.get((NAMESPACE, task.namespace), ())]
        for label in task.labels.items():
            if label in filed and label[0] != NAMESPACE:
                found += filed[label]
        return found

    def _crowding(self, anchor: Anchor) -> int:
        key, values = anchor
        return sum(len(self._filed.get((key, value), ())) for value in values)
