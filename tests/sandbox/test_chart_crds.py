"""What Helm 3 and 4 do to CRDs and their objects when they install, upgrade and remove the chart."""

import pytest

from moorage.sandbox.control_plane import ControlPlane, crd_manifests
from tests.support.chart import OTHER_CHARTS, Shell, shell_blocks
from tests.support.live import VOLCANO, VOLCANO_QUEUES, manifest
from tests.support.wipe import Wiper

VOLCANO_JOBS = "jobs.batch.volcano.sh"
OURS = {crd["metadata"]["name"] for crd in crd_manifests()} - {VOLCANO_JOBS}
INSTALL = shell_blocks("install.md", "Install")[0].splitlines()[-1]
(UPGRADE,) = shell_blocks("install.md", "Upgrade")
(UNINSTALL,) = shell_blocks("install.md", "Uninstall")
(TAKE_OVER,) = shell_blocks("migrating.md", "Installing Volcano after Moorage")


@pytest.fixture(scope="module")
def bare_plane():
    with ControlPlane(crds=False) as plane:
        yield plane, Wiper(plane, crds=[])


@pytest.fixture
def plane(bare_plane):
    plane, wiper = bare_plane
    yield plane
    wiper.wipe()


def crds(api):
    """Each CRD's identity and content, by its name."""
    return {
        crd["metadata"]["name"]: (crd["metadata"]["uid"], crd["metadata"].get("annotations"), crd["spec"])
        for crd in api.items("customresourcedefinitions")
    }


def create_queue(plane):
    plane.kubectl("wait", "--for=condition=Established", f"crd/{VOLCANO_QUEUES}")
    return plane.api.create(manifest(VOLCANO, "Queue", "kept", weight=3))["metadata"]["uid"]


def queue_uid(api):
    return api.get(VOLCANO_QUEUES, "kept")["metadata"]["uid"]


@pytest.mark.parametrize("helm", [3, 4])
def test_the_chart_adds_missing_crds_and_never_changes_one(plane, api, tmp_path, helm):
    shell = Shell(plane, tmp_path, helm)
    shell.run("helm install volcano volcano-sh/volcano")
    theirs, queue = crds(api)[VOLCANO_QUEUES], create_queue(plane)
    shell.run(f"{INSTALL} --set 'crds.skipGroups={{kai.scheduler}}'")
    assert crds(api).keys() == {name for name in OURS if not name.endswith(("run.ai", "kai.scheduler"))}
    shell.run("kubectl get queues kept")
    shell.run(f"{UPGRADE.strip()} --set-json 'crds.skipGroups=[]' --set crds.kaiBesideVolcano=true")
    installed = crds(api)
    assert installed.keys() == OURS
    assert installed[VOLCANO_QUEUES] == theirs
    shell.run(f"helm rollback moorage 1 -n moorage-system\n{UNINSTALL}")
    assert (crds(api), queue_uid(api)) == (installed, queue)


@pytest.mark.parametrize("helm", [3, 4])
def test_upgrading_from_the_released_chart_deletes_nothing(plane, api, tmp_path, helm):
    shell = Shell(plane, tmp_path, helm)
    flags = "-n moorage-system --create-namespace --set image.repository=moorage"
    shell.run(f"helm install moorage {OTHER_CHARTS}/moorage-0.1.0.tgz {flags}")
    released, queue = crds(api), create_queue(plane)
    assert VOLCANO_JOBS in released
    # This flag hides the defaults of the values that the released chart did not have.
    shell.run("helm upgrade moorage charts/moorage -n moorage-system --reuse-values")
    assert api.find("flowschemas", "moorage-leader-election")
    shell.run(UNINSTALL)
    assert released.items() <= crds(api).items()
    assert queue_uid(api) == queue
    assert api.get("namespaces", "kai-resource-reservation")["status"]["phase"] == "Active"


@pytest.mark.parametrize("ours, theirs", [(3, 4), (4, 3)])
def test_volcanos_chart_takes_over_the_crds_for_good(plane, api, tmp_path, ours, theirs):
    shell = Shell(plane, tmp_path / "ours", ours)
    shell.run(f"{INSTALL} --set dryRun=true")
    assert crds(api).keys() == OURS
    queue = create_queue(plane)
    Shell(plane, tmp_path / "theirs", theirs).run(TAKE_OVER)
    taken = crds(api)
    assert "Volcano's own" in str(taken[VOLCANO_QUEUES])
    shell.run(UPGRADE + UNINSTALL)
    assert (crds(api), queue_uid(api)) == (taken, queue)
