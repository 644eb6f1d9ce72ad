import time

from moorage.model.format import format_time
from tests.support.cluster import bound, node, pod
from tests.support.in_process import leading
from tests.support.live import condition
from tests.support.waiting import eventually


def test_a_pod_is_bound_when_a_window_ends_on_an_idle_cluster(plane, api):
    def window(end):
        return {"moorage.dev/maintenance": f"{format_time(time.time() - 60)}/{format_time(end)}"}

    api.create_all([node("n", annotations=window(time.time() + 3600)), pod("p", 1)])
    with leading(plane.kubeconfig):
        eventually(lambda: "maintenance of n" in condition(api, "p").get("message", ""))
        end = int(time.time()) + 3
        api.patch("nodes", "n", {"metadata": {"annotations": window(end)}})
        eventually(lambda: bound(api) == {"p": "n"})
        assert time.time() >= end
