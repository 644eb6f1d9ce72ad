"""Jobs and JobSets."""

from collections.abc import Iterator, Mapping

import msgspec

from moorage.objects.expand.parts import Count, Fields, Member, Owner, Part, Replicas, Template, within_limit
from moorage.objects.text.conform import conform

JOB_SET = "jobset.sigs.k8s.io/"
JOB_NAME = "batch.kubernetes.io/job-name"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class _Job(Fields):
    template: Template
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""
    suspend: bool = False

    def pods(self, succeeded: int = 0) -> int:
        if self.suspend or (self.completions is None and succeeded):
            return 0
        left = self.parallelism if self.completions is None else self.completions - succeeded
        return max(min(self.parallelism, left), 0)


class _JobStatus(Fields):
    succeeded: Count = 0


class _ReplicatedJob(Fields):
    name: str
    template: Template
    replicas: Count = 1


class _JobSet(Fields):
    replicated_jobs: list[_ReplicatedJob]
    suspend: bool = False


def job(owner: Owner) -> Iterator[Part]:
    spec = owner.spec(_Job)
    status = conform(owner.manifest.get("status") or {}, _JobStatus, [])
    yield _pods_of(owner, spec, spec.pods(status.succeeded), {})


def job_set(owner: Owner) -> Iterator[Part]:
    spec = owner.spec(_JobSet)
    if spec.suspend:
        return
    for replicated in spec.replicated_jobs:
        stamp = replicated.template.metadata
        job_spec = conform(replicated.template.spec, _Job, owner.notes)
        job_spec = msgspec.structs.replace(job_spec, completion_mode=job_spec.completion_mode or "Indexed")
        within_limit(replicated.replicas * max(job_spec.pods(), 1))
        for index in range(replicated.replicas):
            name = f"{owner.name}-{replicated.name}-{index}"
            keys = {
                JOB_SET + "jobset-name": owner.name,
                JOB_SET + "replicatedjob-name": replicated.name,
                JOB_SET + "replicatedjob-replicas": str(replicated.replicas),
                JOB_SET + "job-index": str(index),
                JOB_SET + "job-key": name,
            }
            made = owner.child(
                "batch/v1",
                "Job",
                name,
                replicated.template.spec,
                stamp.labels | keys,
                stamp.annotations | keys,
            )
            yield made
            yield _pods_of(Owner(made), job_spec, job_spec.pods(), keys)


def _pods_of(owner: Owner, spec: _Job, count: int, keys: Mapping[str, str]) -> Replicas:
    """`keys` become both labels and annotations."""
    labels = {"job-name": owner.name, JOB_NAME: owner.name}
    if owner.uid:
        labels["batch.kubernetes.io/controller-uid"] = owner.uid

    def member(index: int) -> Member:
        both = {**keys, _COMPLETION_INDEX: str(index)} if spec.completion_mode == "Indexed" else keys
        return Member(f"{owner.name}-{index}", {**labels, **both}, both)

    return Replicas(owner, spec.template, count, member, random_names=True)
