"""The allocate action for clusters whose queues name GPU models."""

from moorage.engine.placement.allocate import AllocateFailure, AllocateResult, Allocator, allocations_of
from moorage.engine.placement.model_choices import ModelChoices
from moorage.engine.queues.limits import LimitViolation, is_bounded, violation
from moorage.engine.queues.model_quotas import models_with_quota
from moorage.engine.state.records import JobInfo
from moorage.model.reasons import Rule


class ModelAllocator(Allocator):
    """Tries a job that has failed again within its quotas by model, where no other queue's hold stops it."""

    def attempt(self, job: JobInfo) -> AllocateResult:
        models = self._placer.models
        if not models.active:
            return Allocator.attempt(self, job)
        with models.any_model(job):
            result = Allocator.attempt(self, job)
            failures = []
            for failure in result.failures:
                choices = ModelChoices(models, failure.pods)
                if choices.pods and failure.violation is None:
                    if self._place_within_quota(job, failure, choices):
                        return AllocateResult(allocations_of(failure.pods))
                    failure = self._with_model_bounds(job, failure, choices)
                failures.append(failure)
        return AllocateResult(result.allocations, failures)

    def _place_within_quota(self, job: JobInfo, failure: AllocateFailure, choices: ModelChoices) -> bool:
        assert job.queue is not None
        for choice in choices.within_quota():
            with self._placer.models.choosing(choice, frozenset(models_with_quota(job.queue))):
                if self._try(job, list(failure.pods), {}, set()) is None:
                    return True
        return False

    def _with_model_bounds(
        self, job: JobInfo, failure: AllocateFailure, choices: ModelChoices
    ) -> AllocateFailure:
        """Return the failure with the bound on a model that stops the pods, if one does."""
        queues = self._cluster.queues
        if not is_bounded(queues, job):
            return failure
        in_way = self._bound_in_way(job, failure)
        if not choices.are_all_closed():
            return failure._replace(model_violation=in_way)
        with self._placer.models.choosing(choices.nearest()):
            return failure._replace(violation=in_way or violation(queues, job, failure.pods))

    def _bound_in_way(self, job: JobInfo, failure: AllocateFailure) -> LimitViolation | None:
        """Return the bound that the pods would pass in room that is free on a model closed to them."""
        with self._cluster.trial(), self._placer.waiving(Rule.MODEL_LIMIT):
            fits = self.gangs.place(job, failure.pods) is None
            return violation(self._cluster.queues, job, failure.pods) if fits else None
