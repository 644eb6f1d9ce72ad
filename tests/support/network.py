"""Manifests for network topologies."""

from tests.support.manifests import obj


def member(kind, *, name=None, pattern=None, labels=None):
    selector = (
        {"exactMatch": {"name": name}}
        if name
        else {"regexMatch": {"pattern": pattern}}
        if pattern
        else {"labelMatch": {"matchLabels": labels}}
    )
    return {"type": kind, "selector": selector}


def hypernode(name, tier, *members, **spec):
    """A member given by its name is a node in tier 1, and a HyperNode above."""
    kind = "Node" if tier == 1 else "HyperNode"
    listed = [member(kind, name=each) if isinstance(each, str) else each for each in members]
    return obj(
        "topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": tier, "members": listed, **spec}
    )


def hard(tier):
    return {"mode": "hard", "highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier}


def soft(tier):
    return hard(tier) | {"mode": "soft"}


def kai_group(name, **spec):
    return obj("scheduling.run.ai/v2alpha2", "PodGroup", name, spec=spec)


def kai_member(group, part=None):
    """Options for `pod`."""
    return {
        "annotations": {"pod-group-name": group},
        "labels": part and {"kai.scheduler/subgroup-name": part},
    }
