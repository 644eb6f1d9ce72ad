"""The examples in the architecture page work once they are added to the facade's lists."""

import re
from collections import Counter
from pathlib import Path

import pytest

from moorage.engine import engine
from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.policies.base import EvictionPolicy
from moorage.engine.eviction.solver import Solver
from moorage.engine.state.node_table import ClearedBy, FilterResult
from moorage.engine.state.protocols import Filter, Ledger
from moorage.model.reasons import EvictionReason, Rule
from tests.support.evictions import high, low
from tests.support.manifests import node, plan, pod, pods

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
IMPORTS = (Counter, Ledger, Filter, FilterResult, ClearedBy, Rule, EvictionPolicy, EvictionReason)
HEAVY = {"io": "heavy"}
EIGHT_DAYS = 8 * 24 * 60


@pytest.fixture(autouse=True)
def extended(monkeypatch):
    names = {each.__name__: each for each in IMPORTS}
    for block in re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), flags=re.DOTALL | re.MULTILINE):
        exec(block, names)

    class ExtendedCluster(Cluster):
        def register(self, ledgers, filters):
            heavy = names["HeavyPods"]()
            super().register([*ledgers, heavy], [*filters, names["OneHeavyPod"](self.node_table, heavy)])

    def solver(gangs, protections, policies):
        return Solver(gangs, protections, [*policies, names["EvictOldPods"]])

    monkeypatch.setattr(engine, "Cluster", ExtendedCluster)
    monkeypatch.setattr(engine, "ModelSolver", solver)


def test_the_filter_keeps_heavy_pods_apart_and_no_others():
    result = plan(node("a"), node("b"), pods("heavy", 3, cpu=1, labels=HEAVY), pod("light", cpu=1))
    assert sorted(result.placed) == ["heavy-0", "heavy-1", "light"]
    assert result.placed["heavy-0"] != result.placed["heavy-1"]
    assert result.waiting == {"heavy-2": "NoMatchingNode"}


def test_the_victim_search_clears_the_filter():
    result = plan(node("a", gpu=8), low("light"), low("heavy", labels=HEAVY), high(labels=HEAVY))
    assert (list(result.evicted), list(result.placed)) == (["heavy"], ["p"])


def test_the_policy_adds_its_candidates_to_those_of_preemption():
    old = low("old", priority=9, ran=EIGHT_DAYS)
    result = plan(node("a", gpu=3), old, low("new", priority=9), low("lower"), high(gpu=2))
    assert (sorted(result.evicted), list(result.placed)) == (["lower", "old"], ["p"])
