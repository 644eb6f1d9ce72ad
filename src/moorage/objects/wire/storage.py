"""Volumes, claims, storage classes and what CSI drivers report."""

from msgspec import field

from moorage.objects.wire.meta import LabelSelector, NodeSelector, Object, ResourceList, Wire
from moorage.objects.wire.pod import Requirements


class Phase(Wire):
    phase: str = ""


class ClaimReference(Wire):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeAffinity(Wire):
    required: NodeSelector | None = None


class CsiSource(Wire):
    driver: str = ""
    volume_handle: str = ""


class VolumeSpec(Wire):
    capacity: ResourceList = {}
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity | None = None
    csi: CsiSource | None = None


class PersistentVolume(Object):
    spec: VolumeSpec = field(default_factory=VolumeSpec)
    status: Phase = field(default_factory=Phase)


class ClaimSpec(Wire):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    volume_name: str = ""
    selector: LabelSelector | None = None
    resources: Requirements = field(default_factory=Requirements)


class PersistentVolumeClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: Phase = field(default_factory=Phase)


class TopologyValues(Wire):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Wire):
    match_label_expressions: tuple[TopologyValues, ...] = ()


class StorageClass(Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class AttachLimit(Wire):
    count: int | None = None


class NodeDriver(Wire):
    name: str = ""
    allocatable: AttachLimit | None = None


class CsiNodeSpec(Wire):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = field(default_factory=CsiNodeSpec)


class CsiDriverSpec(Wire):
    storage_capacity: bool = False


class CsiDriver(Object):
    spec: CsiDriverSpec = field(default_factory=CsiDriverSpec)


class AttachmentSource(Wire):
    persistent_volume_name: str = ""


class AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class VolumeAttachment(Object):
    spec: AttachmentSpec = field(default_factory=AttachmentSpec)


class StorageCapacity(Object):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str | int | float | None = None
    maximum_volume_size: str | int | float | None = None
