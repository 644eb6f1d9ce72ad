"""Takes the names of other namespaces' pods and jobs out of what a namespace's users can read."""

import re

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.live.informers import Informers
from moorage.model.nodes import Namespace
from moorage.model.statuses import GroupStatus, PendingPod, ReservationStatus, Status

OTHER_JOB = "a job of another namespace"
_OTHER_JOBS = "jobs of other namespaces"
# A booking's status says after each name where that pod runs, and until when.
_KEY = re.compile(r"(?<![\w./-])(([a-z0-9][a-z0-9-]*)/\w(?:[\w.#:-]*\w)?)(?: \(on [^()]*\))?")
_SEVERAL = re.compile(rf"{OTHER_JOB}(?:(?:,| and) {OTHER_JOB})+")


class NameHider:
    """The engine's messages name objects as namespace/name. Logs and `plan` keep those names."""

    def __init__(self, informers: Informers, engine: Engine) -> None:
        self._namespaces = informers.all(Namespace)
        self._resources = engine.cluster.node_table.index

    def text(self, message: str, reader: str) -> str:
        """Return the message as it may be written on the object with the key `reader`."""
        own = reader.rpartition("/")[0]

        def hide(found: re.Match[str]) -> str:
            # A resource's name, such as rdma/hca, can look like a key.
            is_foreign = found[2] != own and found[2] in self._namespaces and found[1] not in self._resources
            return OTHER_JOB if is_foreign else found[0]

        hidden, count = _KEY.subn(hide, message)
        return _SEVERAL.sub(_OTHER_JOBS, hidden) if count > 1 else hidden

    def status(self, status: Status) -> Status:
        match status:
            case ReservationStatus(reservation):
                return replace(status, message=self.text(status.message, reservation.key))
            case PendingPod(subject) | GroupStatus(subject) if pending := status.pending_status:
                if (message := self.text(pending.message, subject.key)) != pending.message:
                    return replace(status, pending_status=replace(pending, message=message))
        return status
