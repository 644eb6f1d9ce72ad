"""Annotations for Volcano's device plugin, which serves a node's pods in the order of their timestamps."""

import time
from collections.abc import Mapping

from moorage.live.informers import Informers
from moorage.live.prebind import PreBind
from moorage.model.decisions import Placement, Start
from moorage.model.gpus import SharingProtocol
from moorage.objects.kinds import POD
from moorage.objects.writes.cards import enforcement, volcano_annotations


class VolcanoCards(PreBind):
    """Puts the card and the timestamp in the Binding, so that a failed bind leaves neither behind."""

    def __init__(self, informers: Informers) -> None:
        self._informers = informers
        self._last_timestamp = 0

    def is_needed(self, start: Start) -> bool:
        return any(placement.task.shares_by(SharingProtocol.VOLCANO) for placement in start.placements)

    def annotations(self, placement: Placement) -> Mapping[str, str]:
        if not placement.task.shares_by(SharingProtocol.VOLCANO):
            return {}
        self._last_timestamp = max(time.time_ns(), self._last_timestamp + 1)
        pod = self._informers.catalog.get(POD, placement.task.key)
        share = placement.task.requirements.share
        unenforced = enforcement(False) if share and share.memory else {}
        return volcano_annotations(pod, placement.cards, self._last_timestamp) | unenforced
