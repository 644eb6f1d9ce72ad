"""The objects that the API server has, its clock, and the source of every random choice."""

import random

from moorage.model.events import Gone
from moorage.model.groups import Group
from moorage.model.tasks import Task

FEATURES = ("numa", "volumes", "sub-gangs", "budgets", "volcano cards", "time-sharing", "protections")
_FURTHER_FEATURES = ("moves", "gpu models", "maintenance")


class Store:
    """`objects` is what the API server has; `events` is what the engine has not received yet.

    Each seed turns on only some features, since all of them at once would leave few pods that fit.
    """

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.features = [feature for feature in FEATURES if self.chance.random() < 0.6]
        if seed % 4 != 1:  # the others keep the histories in which they once found bugs
            self.features += [feature for feature in _FURTHER_FEATURES if self.chance.random() < 0.65]
        self.has_vgpu = seed % 2 == 1  # Volcano's cards are then those of its vGPU plugin
        self.now, self.serial = 1000.0, 0
        self.objects, self.events = {}, []

    def uses(self, feature, probability):
        """Whether the next object gets this feature."""
        return feature in self.features and self.chance.random() < probability

    def all(self, kind):
        return [each for (of, _), each in self.objects.items() if of is kind]

    def put(self, thing):
        self.objects[type(thing), thing.key] = thing
        self.events.append(thing)

    def put_if_changed(self, thing):
        if self.objects.get((type(thing), thing.key)) != thing:
            self.put(thing)

    def remove(self, thing):
        del self.objects[type(thing), thing.key]
        self.events.append(Gone(type(thing), thing.key))

    def stored(self, task):
        """The pod as it is now, or None if it is gone."""
        found = self.objects.get((Task, task.key))
        return found if found and found.uid == task.uid else None

    def job_of(self, task):
        """The object that states the pod's queue and lifecycle: its group, or else the pod itself."""
        return self.objects[Group, task.group] if task.group else task

    def shuffled(self):
        return self.chance.sample(list(self.objects.values()), len(self.objects))

    def name(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def one_of(self, things):
        return self.chance.choice(things) if things else None
