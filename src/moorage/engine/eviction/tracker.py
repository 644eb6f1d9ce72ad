"""Tracks terminating and evicted pods, and refused evictions. None of this needs to survive a restart."""

import math

from moorage.engine.cache.cluster import Cluster
from moorage.engine.eviction.pdb import PdbLedger
from moorage.engine.state.records import TERMINATING, JobInfo, PodInfo

STUCK_AFTER = 120.0  # seconds past its grace period until a terminating pod is stuck
BACKOFF = 60.0  # how long a pod is spared after the API refused to evict it; each further refusal doubles it
_LONGEST_BACKOFF = 900.0
_STUCK_PLANS = 2  # with victims of this many plans stuck, a job evicts no more


class EvictionTracker:
    """The recent history of evictions. The event loop writes it, and the victim search reads it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.pdbs = PdbLedger(cluster)
        self.terminating: dict[PodInfo, float] = {}  # when each was first seen terminating
        self._evicted: dict[PodInfo, JobInfo | None] = {}  # each victim, and the job that it makes room for
        self.backoffs: dict[PodInfo, tuple[float, float]] = {}  # until when a pod is spared, and for how long
        self._losses: dict[JobInfo, float] = {}  # when a gang last lost a pod
        self._evictions: dict[JobInfo, float] = {}  # when a gang last had one evicted

    def note_eviction(self, pod: PodInfo, beneficiary: JobInfo | None) -> None:
        self.pdbs.charge(pod)
        self._evicted[pod] = beneficiary
        self.terminating[pod] = self._cluster.now

    def note_terminating(self, pod: PodInfo) -> None:
        self.terminating.setdefault(pod, self._cluster.now)

    def note_refusal(self, pod: PodInfo, *, at_fault: bool) -> None:
        """Undo a failed eviction. The pod gets a backoff, unless it was never tried (not `at_fault`)."""
        self.pdbs.refund(pod)
        self.terminating.pop(pod, None)
        self._evicted.pop(pod, None)
        if at_fault:
            earlier = self.backoffs.get(pod)
            backoff = min(2 * earlier[1], _LONGEST_BACKOFF) if earlier else BACKOFF
            self.backoffs[pod] = self._cluster.now + backoff, backoff

    def forget(self, pod: PodInfo) -> None:
        self.pdbs.forget(pod)
        job, left = pod.job, self.terminating.pop(pod, self._cluster.now)
        if job.group is not None and pod.task.node is not None:
            self._losses[job] = max(left, self._losses.get(job, left))
            if pod in self._evicted:
                self._evictions[job] = left
            self._prune(self._losses)
            self._prune(self._evictions)
        self._evicted.pop(pod, None)
        self.backoffs.pop(pod, None)

    def stuck_at(self, pod: PodInfo) -> float:
        """Return when the terminating pod starts to count as stuck, so that no job waits for it any more."""
        seen, deleted = self.terminating.get(pod, self._cluster.now), pod.task.deleted
        return (seen if deleted is None else max(seen, deleted)) + STUCK_AFTER

    def stuck(self) -> list[PodInfo]:
        now = self._cluster.now
        overdue = [pod for pod, seen in self.terminating.items() if seen + STUCK_AFTER <= now]
        terminating = (pod for pod in overdue if pod.allocation and pod.allocation.status is TERMINATING)
        return [pod for pod in terminating if self.stuck_at(pod) <= now]

    def stuck_rows(self, stuck: list[PodInfo]) -> list[int]:
        """Return the nodes with a stuck victim, where another victim would probably get stuck too."""
        return [pod.allocation.row for pod in stuck if pod.allocation and pod in self._evicted]

    def has_stuck_plans(self, job: JobInfo, stuck: list[PodInfo]) -> bool:
        return len({self.terminating[pod] for pod in stuck if self._evicted.get(pod) is job}) >= _STUCK_PLANS

    def last_loss(self, job: JobInfo) -> float:
        times = [self.terminating[pod] for pod in job.pods.values() if pod in self.terminating]
        return max([self._losses.get(job, -math.inf), *times])

    def last_eviction(self, job: JobInfo) -> float:
        pods = () if job.reservation else job.pods.values()  # placeholders are never evicted
        times = [self.terminating[pod] for pod in pods if pod in self._evicted]
        return max([self._evictions.get(job, -math.inf), *times])

    def delay_ends_at(self, job: JobInfo) -> float:
        """Return when the job's preemption delay ends, counted from its creation or its last eviction."""
        if job.group is None or job.group.preemption_delay <= 0:
            return -math.inf
        return max(job.created, self.last_eviction(job)) + job.group.preemption_delay

    @staticmethod
    def _prune(times: dict[JobInfo, float]) -> None:
        """Drop the two oldest entries if their jobs are gone, which keeps pace with the one just added."""
        for _ in range(min(2, len(times))):
            job = next(iter(times))
            time = times.pop(job)
            if job.exists:
                times[job] = time
