"""Which controller would make a pod again if it were evicted."""

import sys

from moorage.objects.wire.meta import Metadata

# The first two tie a pod to its node. The others take the loss of a pod as the failure of its work.
_NOT_REPLACING = frozenset(
    {"DaemonSet", "Node", "SparkApplication", "TaskRun", "VirtualMachineInstance", "Workflow"}
)


def replacing_controller(metadata: Metadata) -> str:
    """Return namespace/kind/name, or "" if there is none. A name outlasts a UID when a job is restarted."""
    for owner in metadata.owner_references:
        if owner.controller and owner.kind not in _NOT_REPLACING:
            return sys.intern(f"{metadata.namespace}/{owner.kind}/{owner.name}")
    return ""
