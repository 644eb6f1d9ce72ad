"""Manifests for clusters with several GPU models, and random histories on such a cluster."""

import json
import random
from collections import Counter
from dataclasses import dataclass

from moorage.model.replay import RunOutcome
from moorage.model.settings import Settings
from moorage.offline.inventory import Inventory
from moorage.offline.selections import queues_of
from moorage.simulate.replay import replay
from moorage.simulate.trace import Trace, TraceNode, TracePod
from tests.support.manifests import GPU, kai_queue, queue

HOUR = 3600
MODELS = ("H100", "A100")


def of(model):
    """A node's labels, or a pod's node selector."""
    return {"nvidia.com/gpu.product": model}


def resource(model):
    return f"nvidia.com/gpu.product={model}"


def with_models(manifest, **models):
    manifest["metadata"]["annotations"] = {"moorage.dev/gpu-models": json.dumps(models)}
    return manifest


def team(name, spec=None, **models):
    return with_models(queue(name, **(spec or {})), **models)


@dataclass(eq=False)
class Job:
    name: str
    team: str
    models: tuple[str, ...]
    pods: int
    gpus: int  # of each pod
    preemptible: bool
    arrives: int

    @property
    def size(self):
        return self.pods * self.gpus


class History:
    """Teams that divide two models between them, and ask for more than there is. All pods are one size."""

    def __init__(self, seed, **settings):
        self._dice = dice = random.Random(seed)
        self.step = dice.choice([2, 4])
        self.capacity = {model: 4 * dice.randint(2, 4) for model in MODELS}
        teams = [f"t{index}" for index in range(dice.randint(2, 4))]
        self.quota, self.limit = Counter(), {}
        for model, gpus in self.capacity.items():
            for name in dice.choices(teams, k=gpus // self.step):
                self.quota[name, model] += self.step
            for name in teams:
                if dice.random() < 0.3:
                    self.limit[name, model] = max(self.quota[name, model], 4) + dice.randint(0, 4)
        self.job_of, pods, now = {}, [], 0
        for number in range(24):
            job = self._job(f"j{number}", dice.choice(teams), now)
            lasts = dice.randint(HOUR // 2, 4 * HOUR)
            stated = lasts if dice.random() < 0.6 else None
            for index in range(job.pods):
                self.job_of[name := f"{job.name}-{index}"] = job
                pods.append(
                    TracePod(name, 1000, 1000, job.gpus, models=job.models if len(job.models) == 1 else (),
                             arrival=now, duration=lasts, expected_runtime=stated, group=job.name,
                             queue=job.team, preemptible=job.preemptible)
                )  # fmt: skip
            now += 1 + int(dice.expovariate(1.1 * sum(self.capacity.values()) / (job.size * 2 * HOUR)))
        self.jobs = list(dict.fromkeys(self.job_of.values()))
        nodes = [
            TraceNode(f"{model}-{index}", 96_000, 800_000, 4, model)
            for model, gpus in self.capacity.items()
            for index in range(gpus // 4)
        ]
        queues = queues_of(Inventory.of(map(self._manifest, teams), "test"))[0]
        self.runs = replay(Trace(nodes, pods, queues), Settings(**settings)).runs

    def _job(self, name, team_name, now):
        """Return a job that fits the empty cluster. Work beyond a quota is preemptible."""
        dice = self._dice
        models = dice.choice([MODELS[:1], MODELS[1:], MODELS, MODELS])
        most = sum(self.most(team_name, model) // self.step for model in models)
        pods = dice.choice([1, 1, dice.randint(1, min(most, 6))])
        owned = sum(self.quota[team_name, model] for model in models)
        preemptible = pods * self.step > owned or dice.random() < 0.7
        return Job(name, team_name, models, pods, self.step, preemptible, now)

    def _manifest(self, name):
        models = {model: {"quota": self.quota[name, model]} for model in MODELS}
        for model in MODELS:
            models[model]["limit"] = self.limit.get((name, model), -1)
        owned = sum(self.quota[name, model] for model in MODELS)
        kinds = [queue(name), queue(name), kai_queue(name, gpus=-1), queue(name, deserved={"cpu": 1000})]
        return with_models(self._dice.choice(kinds) if owned else queue(name, deserved={GPU: 0}), **models)

    def most(self, team_name, model):
        return min(self.capacity[model], self.limit.get((team_name, model), self.capacity[model]))

    def running(self, at):
        return [run for run in self.runs if run.start <= at < run.end]

    def waiting(self, at):
        over = (run for run in self.runs if run.outcome is RunOutcome.FINISHED and run.end <= at)
        served = {self.job_of[run.name] for run in (*over, *self.running(at))}
        return [job for job in self.jobs if job.arrives <= at and job not in served]

    def usage(self, runs):
        """GPUs by team and model."""
        used = Counter()
        for run in runs:
            used[run.queue, run.node.partition("-")[0]] += self.step
        return used

    @property
    def times(self):
        return sorted({run.end for run in self.runs} | {job.arrives for job in self.jobs})
