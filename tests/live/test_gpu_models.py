from tests.support.cluster import GPU, bound, node, pod
from tests.support.gpu_models import of, resource, with_models
from tests.support.live import VOLCANO, manifest
from tests.support.replicas import samples
from tests.support.waiting import eventually


def test_a_limit_on_a_model_steers_pods_and_is_in_the_metrics(api, start_scheduler):
    team = with_models(manifest(VOLCANO, "Queue", "team", weight=1), H100={"limit": 1})
    pods = [
        pod(f"p-{index}", 1, annotations={"scheduling.volcano.sh/queue-name": "team"}) for index in range(3)
    ]
    api.create_all([node("fast", 4, labels=of("H100")), node("slow", 2, labels=of("L4")), team, *pods])
    scheduler = start_scheduler()
    eventually(lambda: sorted(bound(api).values()) == ["fast", "slow", "slow"])
    expected = {
        ("volcano_queue_allocated_scalar_resources", "team", GPU): 3000,
        ("volcano_queue_allocated_scalar_resources", "team", resource("H100")): 1000,
        ("volcano_queue_capacity_scalar_resources", "team", resource("H100")): 1000,
    }
    eventually(lambda: expected.items() <= samples(scheduler).items())
