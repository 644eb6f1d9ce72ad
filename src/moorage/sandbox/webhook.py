"""`moorage webhook` as a process of the sandbox."""

from collections.abc import Sequence

from moorage.kube.resource import PODS
from moorage.objects import keys
from moorage.objects.kai.webhooks import configurations
from moorage.sandbox.api import Api, Refused
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.processes import LOOPBACK, Process, free_port
from moorage.sandbox.scheduler import MOORAGE


def start_webhook(plane: ControlPlane, scheduler_names: Sequence[str], *more_flags: str) -> Process:
    """Starts and registers the webhook, and waits until it mutates pods. Needs the RuntimeClass `nvidia`."""
    address = f"{LOOPBACK}:{free_port()}"
    certificate, key = plane.issue_certificate("webhook")
    flags = [f"--listen={address}", f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
    webhook = plane.workspace.spawn("webhook", [*MOORAGE, "webhook", *flags, *more_flags])
    client_config = {"url": f"https://{address}", "caBundle": plane.ca_bundle}
    # The chart looks for this name, and then registers no webhook of its own.
    plane.api.create_all(configurations("moorage-sandbox", scheduler_names, client_config))
    webhook.wait_until(lambda: mutates_sharers(plane.api, scheduler_names[0]))
    return webhook


def mutates_sharers(api: Api, scheduler_name: str) -> bool:
    """True if the webhook mutates a GPU sharer that is created as a dry run."""
    probe = {
        "metadata": {"generateName": "probe-", "annotations": {keys.GPU_FRACTION: "0.5"}},
        "spec": {"schedulerName": scheduler_name, "containers": [{"name": "main", "image": "probe"}]},
    }
    try:
        admitted = api.request("POST", f"{PODS.path('default')}?dryRun=All", probe)
    except Refused:
        return False
    return keys.SHARED_GPU_CONFIGMAP in admitted["metadata"]["annotations"]
