"""The victim search for pods that may use several GPU models: the best plan over the choices among them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from moorage.engine.eviction.policies.base import Outlook
from moorage.engine.eviction.solver import EvictionPlan, Solver
from moorage.engine.placement.model_choices import ModelChoices
from moorage.engine.queues.limits import Bound, is_bounded
from moorage.engine.queues.model_quotas import models_with_quota
from moorage.engine.state.node_table import Mask
from moorage.engine.state.records import JobInfo, PodInfo
from moorage.model.reasons import Rule


class ModelSolver(Solver):
    def plan(
        self,
        job: JobInfo,
        pods: Sequence[PodInfo],
        *,
        backfilled: Mask | None = None,
        within: Mask | None = None,
        held_under: Bound | None = None,
    ) -> EvictionPlan | None:
        models = self._gangs.placer.models
        search = partial(super().plan, job, pods, backfilled=backfilled, within=within, held_under=held_under)
        if not models.active:
            return search()
        plans: list[EvictionPlan] = []
        retry_at, outlook, has_searched = math.inf, Outlook.NONE, False
        with models.any_model(job):
            choices = ModelChoices(models, pods)
            for restriction in self._restrictions(job, choices, plans):
                with restriction:
                    plan = search()
                plans += filter(None, [plan])
                retry_at, outlook = min(retry_at, self.retry_at), max(outlook, self.outlook)
                has_searched |= self.has_searched
        if outlook and choices.pods and job.queue and models_with_quota(job.queue):
            outlook = Outlook.ANY_CHANGE  # its demand does not show which quota could come within reach
        self.retry_at, self.outlook, self.has_searched = retry_at, outlook, has_searched
        return min(plans, key=lambda plan: plan.harm(self._cluster.now), default=None)

    def _restrictions(
        self, job: JobInfo, choices: ModelChoices, plans: Sequence[EvictionPlan]
    ) -> Iterator[AbstractContextManager[None]]:
        """Yield the context of each search. A gang that has no `plans` by then may spread over all models."""
        placer = self._gangs.placer
        if not choices.pods:
            yield nullcontext()
            return
        tried = list(choices.to_search())
        yield from (placer.models.choosing(*each) for each in tried)
        if len(choices.pods) > 1 and not plans and ({}, frozenset()) not in tried:
            yield nullcontext()
        if len(choices.pods) > 1 and not plans and is_bounded(self._cluster.queues, job):
            yield placer.waiving(Rule.MODEL_LIMIT)  # the search then evicts to get under the limits
