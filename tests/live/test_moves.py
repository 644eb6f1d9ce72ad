"""Moves of a real ReplicaSet's pods, and the record that carries their limits over a restart."""

import asyncio
import json

from moorage.kube.client import Client
from moorage.kube.config import load_config
from moorage.live.move_store import MoveStore
from moorage.live.snapshot_records import move_records
from moorage.model.decisions import Evict
from moorage.model.reasons import EvictionReason
from moorage.model.requirements import PodRequirements
from moorage.model.tasks import Task
from moorage.objects.moves import parse_moves
from moorage.resources import Resources
from tests.support.cluster import bound, node, pod
from tests.support.live import condition, events, manifest, terminating
from tests.support.waiting import eventually

RECORD = "moorage-moves"


def replica_set(name, gpus):
    template = pod("", gpus, labels={"app": name}, annotations={"volcano.sh/preemptable": "true"})
    selector = {"matchLabels": {"app": name}}
    return manifest("apps/v1", "ReplicaSet", name, replicas=1, selector=selector, template=template)


def recorded(api):
    return [each["pod"] for each in json.loads(api.get("configmaps", RECORD)["data"]["moves.json"])["moves"]]


def test_a_replica_gets_the_room_kept_for_it_and_is_not_moved_again_after_a_restart(
    plane, api, start_scheduler, tmp_path
):
    (config := tmp_path / "settings.yaml").write_text("maxMovesPerHour: 5")
    plane.start_controller_manager("--controllers=replicaset-controller")
    moved, web = "web-first", replica_set("web", 4)
    running = pod(moved, 4, nodeName="b") | {
        "metadata": web["spec"]["template"]["metadata"] | {"name": moved}
    }
    for each in (
        node("a"),
        node("b"),
        running,
        web,
        pod("fixed", 4, nodeName="a"),
        pod("big", 8),
        pod("rival", 4),
    ):
        api.create(each)
    eventually(lambda: api.get("pods", moved)["metadata"].get("ownerReferences"))  # the ReplicaSet adopts it
    first = start_scheduler("--config", str(config))
    replacement = eventually(lambda: next((name for name in bound(api) if name not in (moved, "fixed")), ""))
    assert replacement.startswith("web-")
    assert (bound(api)[replacement], terminating(api), recorded(api)) == ("a", {moved}, [f"default/{moved}"])
    assert eventually(lambda: events(api, "Moved")) == {
        moved: "Evicted from b to make room for default/big; room is kept on a for its replacement"
    }
    api.delete("pods", moved, grace=0)
    eventually(lambda: bound(api) == {"fixed": "a", replacement: "a", "big": "b"})
    first.kill()

    for name in ("rival", "fixed", "big"):
        api.delete("pods", name, grace=0)
    api.create_all([pod("fixed-too", 4, nodeName="b"), pod("again", 8)])
    start_scheduler("--config", str(config))
    assert eventually(lambda: condition(api, "again"))["message"].startswith("InsufficientResources")
    assert terminating(api) == set()
    api.delete("configmaps", RECORD)
    eventually(lambda: terminating(api) == {replacement})


def test_shards_share_one_budget_and_a_spared_pod_gives_its_part_back(plane, api):
    def move(name):
        task = Task(f"default/{name}", name, "default", PodRequirements(Resources()), controller="rs")
        return [Evict(task, EvictionReason.MOVED, "default/big", "a")]

    async def race():
        async with Client(load_config(plane.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
            stores = {name: MoveStore(client, f"default/{RECORD}", lambda events: None) for name in "xyz"}
            following = [tasks.create_task(store.follow()) for store in stores.values()]
            for store in stores.values():
                store.configure(2)
                await store.catch_up()
            allowed = await asyncio.gather(*(store.add(move(name)) for name, store in stores.items()))
            assert sorted(allowed) == [False, True, True]
            spared, _ = winners = [name for name, ok in zip(stores, allowed, strict=True) if ok]
            await stores[spared].remove(move(spared))
            for task in following:
                task.cancel()
            return winners[1], await move_records(client, ())

    kept, (snapshot,) = asyncio.run(race())
    (only,) = parse_moves(snapshot).moves
    assert (recorded(api), only.uid) == ([f"default/{kept}"], kept)
