from fractions import Fraction

import pytest

from moorage import GpuShareError, Resources, allocated_fraction
from moorage.model.network import Domain, DomainMember, TopologyLevels
from moorage.model.nodes import Effect, Node
from moorage.model.numa import NodeZones, Zone
from moorage.model.queues import NamespaceQuota, Pdb
from moorage.model.storage import AttachLimits, Claim, StorageCapacity, StorageClass, Volume
from tests.support.catalogs import Model, bare_pod, manifest

NVIDIA, AMD = "nvidia.com/gpu.memory", "beta.amd.com/gpu.vram"
NUMBER, MEMORY = "volcano.sh/gpu-number", "volcano.sh/gpu-memory"
STORAGE = "storage.k8s.io/v1"


def node(labels=None, capacity=None, annotations=None, spec=None, **status):
    status = {"capacity": capacity or {"nvidia.com/gpu": 1}, **status}
    return manifest("v1", "Node", "n", labels, annotations, spec=spec, status=status)


def test_node_defaults():
    read = Model(node(capacity={"cpu": 4})).only(Node)
    assert (read.allocatable, read.ready, read.cards) == (Resources(cpu=4), True, None)
    read = Model(node(allocatable={"cpu": 3}, conditions=[{"type": "Ready", "status": "Unknown"}])).only(Node)
    assert (read.allocatable, read.ready) == (Resources(cpu=3), False)


def test_a_malformed_node_is_cordoned_and_its_bad_fields_are_restrictive():
    model = Model(
        node(capacity={"cpu": 4, "pods": "many"}, spec={"taints": [{"key": "k", "effect": "Keep"}, 7]})
    )
    read = model.only(Node)
    assert (read.allocatable, read.cordoned) == (Resources(cpu=4, pods=0), True)
    assert read.taints[0].effect is Effect.NO_SCHEDULE
    assert model.warnings.count("Node/n: ") == 3


@pytest.mark.parametrize(
    ("labels", "memory", "cause"),
    [
        ({NVIDIA: "46068"}, 46068, None),
        ({AMD: "16G", f"{AMD}.16G": "8"}, 16000, None),
        ({f"{AMD}.16Gi": "1", f"{AMD}.64G": "1"}, Fraction(17179869184, 10**6), None),
        ({NVIDIA: "16000", AMD: "16G"}, 16000, None),
        ({}, None, "neither the label"),
        ({NVIDIA: "0"}, None, "less than 1"),
        ({NVIDIA: "16Gi", f"{AMD}.16G": "1"}, None, "not a whole number"),
        ({NVIDIA: "16000", f"{AMD}.16G": "1"}, None, "both NVIDIA's and AMD's"),
        ({f"{AMD}.16GB": "1"}, None, "not a size"),
        ({f"{AMD}.0G": "1"}, None, "not a size"),
        ({f"{AMD}.1e30": "1"}, None, "not a size"),
    ],
)
def test_card_sizes(labels, memory, cause):
    model, sharer = Model(node(labels)), bare_pod(annotations={"gpu-memory": "4000"})
    assert model.only(Node).cards.memory == memory
    assert bool(model.warnings) == bool(cause and labels)
    if cause:
        with pytest.raises(GpuShareError, match=cause):
            allocated_fraction(sharer, node(labels))
    else:
        assert (
            0
            <= allocated_fraction(sharer, node(labels)).fraction - Fraction(4000) / memory
            < Fraction(1, 10**9)
        )


def test_allocated_fraction():
    several = bare_pod(annotations={"gpu-fraction": "0.25", "gpu-fraction-num-devices": "2"})
    assert str(allocated_fraction(several)) == "250m"
    assert (
        str(allocated_fraction(bare_pod(annotations={"gpu-memory": "1"}), node({NVIDIA: "3"})))
        == "333333334n"
    )
    assert str(allocated_fraction(bare_pod(annotations={"gpu-memory": "6"}), node({NVIDIA: "3"}))) == "2"
    assert (
        str(allocated_fraction(bare_pod(limits={MEMORY: 5}), node(capacity={NUMBER: 2, MEMORY: 20})))
        == "500m"
    )


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        (bare_pod(), "asks for no share"),
        (bare_pod(annotations={"gpu-fraction": "half"}), "'half' is not a number"),
        (bare_pod(annotations={"gpu-memory": "1"}), "its node is needed"),
        ({"spec": []}, "the pod cannot be read"),
    ],
)
def test_allocated_fraction_says_what_is_wrong(pod, cause):
    with pytest.raises(GpuShareError, match=cause):
        allocated_fraction(pod)


def test_volcano_cards_leave_out_the_unhealthy():
    model = Model(
        node(capacity={NUMBER: 3, MEMORY: 30000}, annotations={"volcano.sh/gpu-unhealthy-ids": "1,x"})
    )
    read = model.only(Node)
    assert (read.cards.healthy, read.cards.memory, read.allocatable) == (
        ("0", "2"),
        10000,
        Resources({NUMBER: 2}),
    )
    assert "'x'" in model.warnings


def test_amd_cards_are_accounted_but_not_handed_out():
    cards = Model(node(capacity={"nvidia.com/gpu": 0, "amd.com/gpu": 2}), live=True).only(Node).cards
    assert (cards.resource, cards.can_hand_out) == ("amd.com/gpu", False)


def export(attributes=None, zones=(), **fields):
    listed = [{"name": name, "value": value} for name, value in (attributes or {}).items()]
    return manifest(
        "topology.node.k8s.io/v1alpha2", "NodeResourceTopology", attributes=listed, zones=zones, **fields
    )


@pytest.mark.parametrize(
    ("document", "policy", "pod_scope"),
    [
        (export(), "none", False),
        (export(topologyPolicies=["RestrictedPodLevel", "BestEffortContainerLevel"]), "restricted", True),
        (
            export({"topologyManagerScope": "container"}, topologyPolicies=["BestEffortPodLevel"]),
            "best-effort",
            False,
        ),
        (export({"topologyManagerPolicy": "none"}, topologyPolicies=["RestrictedPodLevel"]), "none", True),
        (
            export({"topologyManagerPolicy": "x"}, topologyPolicies=["SingleNUMANodePodLevel"]),
            "single-numa-node",
            True,
        ),
    ],
)
def test_numa_policy(document, policy, pod_scope):
    read = Model(document).only(NodeZones)
    assert (read.policy, read.pod_scope) == (policy, pod_scope)


def test_zones_are_sorted_by_id_and_an_unchanged_export_gives_no_event():
    cpu = [{"name": "cpu", "capacity": "8", "allocatable": "7", "available": "5"}]
    costs = [{"name": "node-5", "value": 21}, {"name": "node-2", "value": 10}]
    zones = [
        {"name": name, "type": "Node", "resources": cpu, "costs": costs}
        for name in ("node-5", "node-2", "node-64")
    ]
    model = Model(export(zones=[*zones, {"name": "node-1", "type": "Socket"}]))
    amounts = Resources(cpu=8), Resources(cpu=7), Resources(cpu=5)
    assert model.only(NodeZones).zones == tuple(Zone(zone, *amounts, ((2, 10), (5, 21))) for zone in (2, 5))
    assert "node-64" in model.warnings
    assert model.put(export(zones=zones[::-1])) == []


def test_numatopology():
    spec = {
        "policies": {"CPUManagerPolicy": "static", "TopologyManagerPolicy": "restricted"},
        "resReserved": {"cpu": "500m"},
        "numares": {"cpu": {"allocatable": "0-2,7", "capacity": 8}},
        "cpuDetail": {str(cpu): {"numa": 1, "socket": 1} if cpu > 3 else {} for cpu in range(8)},
    }
    read = Model(manifest("nodeinfo.volcano.sh/v1alpha1", "Numatopology", spec=spec)).only(NodeZones)
    counts = [[each["cpu"].units for each in (z.capacity, z.allocatable, z.available)] for z in read.zones]
    assert (counts, read.policy, read.static_cpu_manager) == ([[4, 3, 2], [4, 4, 1]], "restricted", True)


def test_an_unreadable_cpu_list_leaves_no_cpu_free():
    spec = {"numares": {"cpu": {"allocatable": "0..3"}}, "cpuDetail": {"0": {}}}
    model = Model(manifest("nodeinfo.volcano.sh/v1alpha1", "Numatopology", spec=spec))
    assert model.only(NodeZones).zones[0].available.is_zero("cpu")
    assert "no CPU counts as free" in model.warnings


def test_a_bad_member_of_a_hypernode_is_left_out():
    members = [
        {"type": "Node", "selector": {"regexMatch": {"pattern": "^a"}}},
        {"type": "Node", "selector": {}},
    ]
    model = Model(manifest("topology.volcano.sh/v1alpha1", "HyperNode", spec={"tier": 1, "members": members}))
    assert model.only(Domain).members == (DomainMember(True, pattern="^a"),)
    assert "HyperNode/x: members[1]" in model.warnings


@pytest.mark.parametrize(
    ("labels", "usable"), [("a b", True), ("", False), ("a a", False), ("kubernetes.io/hostname a", False)]
)
def test_kai_topology(labels, usable):
    levels = [{"nodeLabel": label} for label in labels.split()]
    model = Model(manifest("kai.scheduler/v1alpha1", "Topology", spec={"levels": levels}))
    assert (bool(model[TopologyLevels]), not model.warnings) == (usable, usable)


@pytest.mark.parametrize(
    ("status", "allowed"),
    [
        (None, None),
        ({"disruptionsAllowed": 1, "observedGeneration": 1}, None),
        ({"disruptionsAllowed": 1, "observedGeneration": 2}, 1),
    ],
)
def test_a_pdb_status_counts_only_for_the_current_generation(status, allowed):
    pdb = manifest(
        "policy/v1", "PodDisruptionBudget", metadata={"generation": 2}, spec={"selector": {}}, status=status
    )
    assert Model(pdb).only(Pdb).allowed == allowed


def test_only_a_quota_without_scopes_counts():
    model = Model(
        manifest("v1", "ResourceQuota", spec={"hard": {"count/pods": 3}}, status={"used": {"count/pods": 1}})
    )
    assert (model.only(NamespaceQuota).hard, model.only(NamespaceQuota).used) == tuple(
        Resources({"count/pods": n}) for n in (3, 1)
    )
    model.put(manifest("v1", "ResourceQuota", spec={"hard": {"count/pods": 3}, "scopes": ["BestEffort"]}))
    assert not model[NamespaceQuota]


def test_storage():
    claim = {"volumeName": "v", "storageClassName": "a", "resources": {"requests": {"storage": "1Ki"}}}
    broken = {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", "operator": "?"}]}]}}
    model = Model(
        manifest(
            "v1",
            "PersistentVolumeClaim",
            annotations={"volume.beta.kubernetes.io/storage-class": "b"},
            spec=claim,
        ),
        manifest(
            "v1",
            "PersistentVolume",
            spec={"nodeAffinity": broken, "claimRef": {"namespace": "n", "name": "c"}},
        ),
        manifest(
            STORAGE,
            "StorageClass",
            provisioner="kubernetes.io/no-provisioner",
            volumeBindingMode="WaitForFirstConsumer",
        ),
        manifest(
            STORAGE, "CSINode", spec={"drivers": [{"name": "d", "allocatable": {"count": 2}}, {"name": "e"}]}
        ),
        manifest(STORAGE, "CSIStorageCapacity", storageClassName="b", capacity="1k"),
    )
    claim, volume, storage_class = (model.only(kind) for kind in (Claim, Volume, StorageClass))
    assert (claim.size, claim.storage_class, claim.volume, claim.bound) == (1024, "b", "v", False)
    assert (volume.claim, [term.labels for term in volume.affinity]) == ("n/c", [()])
    assert (storage_class.provisioner, storage_class.waits_for_consumer) == (None, True)
    assert (model.only(AttachLimits).limits, model.only(StorageCapacity).capacity) == ({"d": 2}, 1000)
    assert model.warnings.startswith("PersistentVolume/x: nodeAffinity")
