"""A Queue's quotas and limits by GPU model, from its annotation."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from moorage.errors import InputError
from moorage.model.gpus import MODEL_LABEL, model_resource
from moorage.model.queues import Queue
from moorage.objects import keys
from moorage.objects.amounts import parse_amount
from moorage.objects.context import ParseIssues
from moorage.objects.core.selectors import LABEL_VALUE
from moorage.objects.scalars import quoted
from moorage.objects.text.stream import documents
from moorage.resources import Resources

_MOST_MODELS = 64
_EXAMPLE = "H100: {quota: 8, limit: 16}"


def with_gpu_models(queue: Queue, annotations: Mapping[str, str], issues: ParseIssues) -> Queue:
    """Return the queue with a resource for each model. A bad entry raises a warning, and the rest count."""
    entries = issues.value(annotations, keys.GPU_MODELS, _entries)
    if not entries:
        return queue
    amounts = {"quota": dict(queue.quota.nanos), "limit": dict(queue.limit.nanos)}
    for model, entry in entries.items():
        where = f"{keys.GPU_MODELS}: {quoted(model)}"
        for field, stated in (issues.optional(where, _fields, str(model), entry) or {}).items():
            nanos = issues.optional(f"{where}: {quoted(field)}", _nanos, field, stated)
            if nanos is not None:
                amounts[field][model_resource(str(model))] = nanos
    quota, limit = map(Resources.from_nanos, amounts.values())
    return replace(queue, quota=quota, limit=limit)


def _entries(text: str) -> dict[Any, Any]:
    try:
        found = list(documents(text.encode(errors="replace"), "line"))
    except InputError as error:
        raise ValueError(str(error).replace("line:", "line ", 1)) from None
    if not found:
        return {}
    if len(found) > 1 or not isinstance(entries := found[0].value, dict):
        raise ValueError(f"it must map each model to its amounts, as in {_EXAMPLE}")
    if found[0].repeated_keys:
        raise ValueError(found[0].repeated_keys[0].replace("line:", "line ", 1))
    if len(entries) > _MOST_MODELS:
        raise ValueError(f"it names more than {_MOST_MODELS} models")
    return entries


def _fields(model: str, entry: object) -> dict[Any, Any]:
    if not (model and LABEL_VALUE.fullmatch(model)):
        raise ValueError(f"no node can have that value of the label {MODEL_LABEL}")
    if not (isinstance(entry, dict) and entry):
        raise ValueError(f"it needs a quota or a limit, as in {_EXAMPLE}")
    return entry


def _nanos(field: object, stated: object) -> int | None:
    """Return the amount, or None for a limit of -1, which is how KAI writes that there is none."""
    if field not in ("quota", "limit"):
        raise ValueError("it is neither quota nor limit")
    if isinstance(stated, bool) or not isinstance(stated, int | float | str):
        raise ValueError(f"{quoted(stated)} is not a number of GPUs")
    return None if (field, stated) == ("limit", -1) else parse_amount(stated).nanos
