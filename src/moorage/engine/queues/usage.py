"""Keeps each queue's past usage, and what it was entitled to, so that shares hold over time.

Siblings that compete for a resource are entitled to what they use together, in proportion to their shares.
So lags add up to nothing: idle time earns no credit, and borrowing what nobody wants costs nothing.
"""

import math
from fractions import Fraction

from moorage.engine.queues.fair_share import is_satisfied
from moorage.engine.queues.tree import QueueTree
from moorage.engine.state.changes import Changes
from moorage.engine.state.protocols import Ledger
from moorage.engine.state.records import QueueInfo, UsageRecord
from moorage.model.settings import Settings
from moorage.model.usage import PastUsage, QueueUsage
from moorage.resources import NANO
from moorage.resources.names import PODS

_SAMPLE_PERIOD, _SAMPLE_PERIOD_PER_QUEUE = 1.0, 0.02  # seconds; a sample divides the shares anew
_CORRECTION_SPAN = 86400.0  # a lag is set against this many seconds of the share, on top of the record
_CORRECTION_STEPS = 8  # in each doubling of a weight, so that shares do not drift all the time
_NEGLIGIBLE = 1e-3


class UsageLedger(Ledger):
    watches = (PastUsage,)

    def __init__(self, queues: QueueTree) -> None:
        self._queues = queues
        self._counted_to = -math.inf
        self._is_counting = False  # False until the first step as leader, as the time before it is unknown

    def put(self, kind: type, key: str, obj: PastUsage | None, changes: Changes) -> None:
        """Replace what has been counted with a stored record."""
        self._clear()
        for name, stored in obj.queues.items() if obj and self._queues.settings.usage_half_life else ():
            record = self._queues.past.setdefault(name, UsageRecord())
            record.used, record.entitled = dict(stored.used), dict(stored.entitled)
            record.by_user = {user: dict(amounts) for user, amounts in stored.by_user.items()}
            self._queues.has_past = True
        if obj is not None:
            self._counted_to, self._is_counting = obj.at, False
        changes.everything = True

    def configure(self, settings: Settings) -> None:
        if not settings.usage_half_life:
            self._clear()

    def pause(self) -> None:
        """Stop counting, as a standby must. The leader's records then replace this one."""
        self._is_counting = False

    def advance(self, now: float) -> None:
        """Count the time since the last sample, during which the cluster was as it still is."""
        queues, half_life = self._queues, self._queues.settings.usage_half_life
        elapsed, period = now - self._counted_to, _SAMPLE_PERIOD_PER_QUEUE * len(queues.queues)
        if not half_life or (self._is_counting and elapsed < max(_SAMPLE_PERIOD, period)):
            return
        kept = 0.5 ** (max(elapsed, 0.0) / half_life)
        self._decay(kept)
        if self._is_counting:
            self._count((1 - kept) * half_life / math.log(2) / NANO)
        self._counted_to, self._is_counting = now, True
        if queues.has_past:
            self._correct_weights()

    def record(self) -> PastUsage | None:
        """Return what is to be stored, or None if nothing is on record."""
        queues = {
            name: usage for name, each in sorted(self._queues.past.items()) if (usage := usage_of(each))
        }
        return PastUsage(self._counted_to, queues) if queues else None

    def _clear(self) -> None:
        for record in self._queues.past.values():
            record.used, record.entitled, record.by_user, record.corrections = {}, {}, {}, {}
        self._queues.has_past = False
        self._queues.demand_revision += 1

    def _decay(self, kept: float) -> None:
        for name, record in list(self._queues.past.items()):
            record.used, record.entitled = _scaled(record.used, kept), _scaled(record.entitled, kept)
            record.by_user = {
                user: rest for user, each in record.by_user.items() if (rest := _scaled(each, kept))
            }
            if not (record.used or record.entitled or name in self._queues.queues):
                del self._queues.past[name]

    def _count(self, seconds: float) -> None:
        """Add the present allocations for that long. `seconds` comes divided by NANO, the totals' unit."""
        shares = self._queues.uncorrected_shares()
        for queue in shares:
            for user, present in queue.users.items():
                for name, amount in present.total.items():
                    _add(queue.past.by_user.setdefault(user, {}), name, float(amount) * seconds)
        for parent in {self._queues.root, *shares}:
            contests: dict[str, list[tuple[QueueInfo, float, float]]] = {}
            for queue in parent.children:
                staying = queue.staying()
                for name, share in shares[queue].items():
                    used = staying.get(name, 0)
                    if name == PODS:
                        continue
                    _add(queue.past.used, name, float(used) * seconds)
                    if is_satisfied(queue, name, used, share):
                        _add(queue.past.entitled, name, float(used) * seconds)
                    else:
                        contests.setdefault(name, []).append((queue, float(used), float(share)))
                    self._queues.has_past |= used > 0
            for name, contest in contests.items():
                all_used, all_shares = sum(each[1] for each in contest), sum(each[2] for each in contest)
                for queue, own, part in contest:
                    _add(
                        queue.past.entitled,
                        name,
                        (all_used * part / all_shares if all_shares else own) * seconds,
                    )

    def _correct_weights(self) -> None:
        """Scale each weight by entitlement over usage, between a half and double. The order changes too."""
        queues = self._queues
        for queue in queues.queues.values():
            record, corrections = queue.past, {}
            for name in record.used.keys() | record.entitled.keys():
                prior = float(queue.share.get(name, 0)) / NANO * _CORRECTION_SPAN + _NEGLIGIBLE
                ratio = (record.entitled.get(name, 0.0) + prior) / (record.used.get(name, 0.0) + prior)
                if steps := int(max(-1.0, min(1.0, math.log2(ratio))) * _CORRECTION_STEPS):
                    corrections[name] = Fraction(round(64 * 2 ** (steps / _CORRECTION_STEPS)), 64)
            record.corrections = corrections
        queues.demand_revision += 1


def relative_lag(queue: QueueInfo, resource: str) -> float:
    """Return how much further behind its share the queue is than the siblings that use or hold the resource.

    The result is in seconds of its share, and negative if the queue is ahead. The shares must be up to date.
    """

    def seconds(each: QueueInfo) -> float:
        size = each.share.get(resource, 0) or each.staying().get(resource, 0)
        return each.past.lag(resource) * NANO / float(size) if size else 0.0

    others = [
        (each, float(each.staying().get(resource, 0) + each.held.get(resource, 0)))
        for each in queue.path[1].children
        if each is not queue
    ]
    in_use = sum(used for _, used in others)
    return seconds(queue) - (
        sum(seconds(each) * used for each, used in others if used) / in_use if in_use else 0.0
    )


def usage_of(record: UsageRecord) -> QueueUsage | None:
    if not (record.used or record.entitled):
        return None
    by_user = {user: dict(amounts) for user, amounts in record.by_user.items()}
    return QueueUsage(dict(record.used), dict(record.entitled), by_user)


def _scaled(amounts: dict[str, float], factor: float) -> dict[str, float]:
    return {name: amount * factor for name, amount in amounts.items() if amount * factor > _NEGLIGIBLE}


def _add(amounts: dict[str, float], name: str, amount: float) -> None:
    if amount:
        amounts[name] = amounts.get(name, 0.0) + amount
