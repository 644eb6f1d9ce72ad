"""Marks the nodes whose room is promised, so that no autoscaler removes them for looking idle."""

from functools import partial

from moorage.kube.client import MERGE_PATCH, METADATA_ONLY
from moorage.live.autoscaling.context import Context
from moorage.live.paths import path_of
from moorage.objects.autoscaling.node_marks import keep_patch, keeper_of, release_patch
from moorage.objects.keys import KEPT_BY
from moorage.objects.kinds import NODE
from moorage.objects.writes.patches import at_version


async def reconcile_node_marks(context: Context) -> None:
    """Works from the nodes' own annotations, so it also takes off the marks of an earlier leader."""
    kept = context.engine.node_needs.kept_nodes() if context.is_enabled else set()
    nodes = context.informers.catalog.objects(NODE)
    concerned = [
        node.metadata for name, node in nodes.items() if name in kept or KEPT_BY in node.metadata.annotations
    ]
    for metadata in concerned:
        name, keeper = metadata.name, keeper_of(metadata.annotations)
        if keeper and not context.answers_for(keeper.by):
            continue
        if name in kept and context.engine.manages(name):
            patch = keep_patch(metadata.annotations, context.requester)
        else:
            patch = release_patch(metadata.annotations, keeper) if keeper else {}
        if patch:
            # The status subresource takes annotations too, so this needs no right to taint or cordon a node.
            request = "PATCH", path_of(NODE, name, "status"), at_version(metadata.resource_version, patch)
            write = partial(context.client.request, *request, content_type=MERGE_PATCH, accept=METADATA_ONLY)
            await context.attempt(f"annotate the node {name} for autoscalers", write)
