"""GPU models: the label on nodes, and quotas and limits by model."""

from msgspec.structs import replace

from moorage.model.gpus import MODEL_LABEL, model_resource
from moorage.model.nodes import Node
from moorage.model.queues import Queue
from moorage.resources import Resources

_MODELS = "H100", "A100"


def random_model_label(store):
    """For a node or a pod's selector. No queue names the third model."""
    return {MODEL_LABEL: store.chance.choice([*_MODELS, *_MODELS, "L4"])}


def with_random_models(store, queue):
    """Returns the queue with new amounts for each model, or with none."""
    if "gpu models" not in store.features:
        return queue
    quota, limit = dict(queue.quota.nanos), dict(queue.limit.nanos)
    for name in map(model_resource, _MODELS):
        for amounts, choices in ((quota, [None, None, 0, 2, 4]), (limit, [None, None, None, 0, 1, 2, 4])):
            amounts.pop(name, None)
            if (gpus := store.chance.choice(choices)) is not None:
                amounts.update(Resources({name: gpus}).nanos)
    return replace(queue, quota=Resources.from_nanos(quota), limit=Resources.from_nanos(limit))


def change_models(store):
    """Edits a queue or relabels a node, which may leave running pods above a limit."""
    thing = store.one_of(store.all(store.chance.choice([Queue, Node])))
    if isinstance(thing, Queue):
        store.put(with_random_models(store, thing))
    elif thing:
        store.put(replace(thing, labels=thing.labels | random_model_label(store)))
