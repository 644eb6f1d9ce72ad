"""Keeps room for followers: the pods that a controller creates only once their leader is placed or ready.

A placeholder stands for each follower that does not exist yet. It is a pod of the leader's gang that exists
only in the engine, so it is placed, charged and waited for with the gang, and is never bound.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.cache.follower_sets import FollowerSet
from moorage.engine.cache.job_cache import JobCache
from moorage.engine.loop.commit import Committer
from moorage.engine.loop.job_tracker import JobTracker
from moorage.engine.placement.allocate import allocations_of
from moorage.engine.placement.gang_state import largest_first
from moorage.engine.placement.gangs import Gangs
from moorage.engine.queues.limits import violation
from moorage.engine.state.guard import JobGuard
from moorage.engine.state.records import RESERVED, JobInfo, PodInfo
from moorage.model.reasons import Rule
from moorage.model.tasks import Followers, Phase


@dataclass(eq=False)
class Placeholders:
    gangs: Gangs
    jobs: JobCache
    tracker: JobTracker
    committer: Committer
    guard: JobGuard

    def review(self) -> list[JobInfo]:
        """Match the placeholders to the pods that exist, and start new followers in the room kept for them.

        Return the gangs of placed leaders, which must get any room that they lack before other jobs do.
        """
        if not self.jobs.follower_sets.changed:
            return []
        urgent: dict[JobInfo, None] = {}
        handovers: list[tuple[FollowerSet, int]] = []
        for each in self.jobs.follower_sets.take_changed():
            leader = min(each.leaders, key=lambda pod: (pod.allocation is None, pod.task.key), default=None)
            if leader is None or not _is_live(leader) or _is_overruled(each.leaders[leader], leader):
                self._shrink(each, 0)
                continue
            with self.guard(leader.job):
                count = self._update(each, leader, each.leaders[leader])
                if count < len(each.placeholders):
                    handovers.append((each, count))
                if leader.allocation and not all(pod.allocation for pod in each.placeholders):
                    urgent[leader.job] = None
        if handovers:
            self.tracker.sync_jobs()
        for each, count in handovers:
            with self.guard(each.placeholders[0].job):
                urgent.update(dict.fromkeys(self._hand_over(each, count)))
        return list(urgent)

    def _update(self, each: FollowerSet, leader: PodInfo, followers: Followers) -> int:
        """Bring the placeholders up to date, and return how many should stay. Those with room go later."""
        jobs, template = self.jobs, followers.template
        if each.placeholders and each.placeholders[0].job is not leader.job:
            self._shrink(each, 0)
        present = [pod for pod in each.members if _counts(pod, leader)]
        count = max(followers.count - len(present), 0)
        if leader.allocation:  # a follower that is gated, or waits for its owner, cannot take its room yet
            blocked = sum(pod.task.obstacle is not None for pod in present)
            count = max(count, min(followers.count - len(present) + blocked, len(each.placeholders)))
        for pod in each.placeholders:
            if leader.allocation is None and _has_room(pod):
                jobs.unplace(pod)
            if pod.task != (task := replace(template, key=pod.task.key)):
                jobs.update_task(pod, task)
        for index in range(len(each.placeholders), count):
            each.placeholders.append(
                jobs.add_pod(replace(template, key=f"{template.key}#{index}"), leader.job)
            )
        if not any(map(_has_room, each.placeholders[count:])):
            self._shrink(each, count)
        return count

    def _hand_over(self, each: FollowerSet, count: int) -> list[JobInfo]:
        """Give up all but `count` placeholders, and start the waiting followers. Return their gangs."""
        cluster, job = self.gangs.cluster, each.placeholders[0].job
        rows = cluster.node_table.mask_of(alloc.row for alloc in allocations_of(each.placeholders[count:]))
        self._shrink(each, count)
        waiting = [pod for pod in each.members if pod.is_pending]
        pods = largest_first(pod for pod in waiting if pod.job is job and job.eligible)
        with cluster.trial() as trial:
            with self.gangs.placer.waiving(Rule.HELD):
                fits = bool(pods) and self.gangs.place(job, pods, rows) is None
            fits = fits and self.gangs.satisfied(job) and violation(cluster.queues, job, pods) is None
            if fits:
                trial.keep()
        if fits:
            self.committer.start_or_nominate(job, allocations_of(pods))
        return [pod.job for pod in waiting]

    def _shrink(self, each: FollowerSet, count: int) -> None:
        while len(each.placeholders) > count:
            self.jobs.remove_pod(each.placeholders.pop())


def _has_room(pod: PodInfo) -> bool:
    return pod.allocation is not None and pod.allocation.status is RESERVED


def _is_live(pod: PodInfo) -> bool:
    """True if the pod waits or runs, and is not on its way out."""
    return pod.is_pending or pod.task.key in pod.job.allocations


def _is_overruled(followers: Followers, leader: PodInfo) -> bool:
    """True if no owner describes the followers, and the leader's group has their room, or states less."""
    group = leader.job.group
    if not followers.note or group is None:
        return False
    together = (leader.task.requirements.request + followers.template.requirements.request).nanos
    stated = group.min_resources.nanos if group.min_resources else {}
    return bool(group.reservation) or any(together.get(name, 0) > most for name, most in stated.items())


def _counts(member: PodInfo, leader: PodInfo) -> bool:
    """False for a pod that is left over from an earlier leader, and will be replaced only after this one."""
    task = member.task
    has_ended = task.phase is Phase.FAILED or task.deleted is not None
    return not has_ended or task.created >= leader.task.created
