"""The chart's files and rendered manifests."""

import pytest
import yaml

from moorage.objects.bill import MONTHS, bill_name, month_key
from moorage.objects.kai.webhooks import configurations
from moorage.objects.keys import USAGE_RECORD_NAME
from moorage.objects.kinds import KINDS
from moorage.objects.moves import moves_record_beside
from moorage.objects.usage import record_name
from moorage.objects.writes.cards import HolderSpec, holder_pod
from tests.support.chart import CHART, ROOT, helm_template


def rendered(*settings, flags=()):
    result = helm_template(*settings, flags=flags)
    assert result.returncode == 0, result.stderr
    return [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]


def test_rbac_grants_watch_on_exactly_the_kinds_that_the_scheduler_reads():
    watched = yaml.safe_load((CHART / "files/watched.yaml").read_text())
    granted = {(group, resource) for group, resources in watched.items() for resource in resources}
    needed = {(kind.group, kind.plural) for kind in KINDS}
    assert granted == needed | {("apiextensions.k8s.io", "customresourcedefinitions")}


def test_owners_of_other_kinds_are_granted_by_name():
    manifests = rendered("extraOwners.argoproj\\.io={sensors}")
    (role,) = (
        one for one in manifests if (one["kind"], one["metadata"]["name"]) == ("ClusterRole", "moorage-read")
    )
    granted = {f"{each}.{rule['apiGroups'][0]}" for rule in role["rules"] for each in rule["resources"]}
    assert {"sensors.argoproj.io", "workflows.argoproj.io", "jobs.batch.volcano.sh"} <= granted
    assert not any("*" in each or each == "secrets." for each in granted)


def test_dry_run_grants_only_list_and_watch_and_has_no_admission_objects():
    manifests = rendered("dryRun=true")
    assert {verb for one in manifests for rule in one.get("rules", ()) for verb in rule["verbs"]} == {
        "list",
        "watch",
    }
    assert [one["kind"] for one in manifests if one["apiVersion"].startswith("admission")] == []


@pytest.mark.parametrize(
    "shards, names", [(1, ["moorage-usage"]), (2, ["moorage-usage-0", "moorage-usage-1"])]
)
def test_the_rights_to_past_usage_and_the_bill_are_limited_to_their_records(shards, names):
    bill = bill_name("moorage")
    manifests = rendered(f"scheduler.shards={shards}", "sharing.enabled=false")
    records = [moves_record_beside(names[0]), *names, bill, *(month_key(bill, n) for n in range(MONTHS))]
    rules = [
        (one["kind"], rule)
        for one in manifests
        for rule in one.get("rules", ())
        if one["metadata"].get("namespace") != "kube-public"
    ]
    assert [
        (kind, rule["verbs"], rule.get("resourceNames"))
        for kind, rule in rules
        if "configmaps" in rule["resources"] and rule.get("resourceNames") != ["moorage-status"]
    ] == [("Role", ["list", "watch"], records), ("Role", ["create"], None), ("Role", ["patch"], records)]
    labels = [
        one["spec"]["template"]["metadata"]["labels"] for one in manifests if one["kind"] == "Deployment"
    ]
    assert [each[USAGE_RECORD_NAME] for each in labels] == names
    assert names == [record_name("moorage", index if shards > 1 else None) for index in range(shards)]


def test_the_webhooks_are_those_that_the_sandbox_registers():
    service = {"service": {"name": "moorage-webhook", "namespace": "default"}}
    expected = configurations("moorage-webhook", ["moorage"], service)
    manifests = rendered("sharing.webhook.existingSecret=mine")
    assert [one["webhooks"] for one in manifests if "webhooks" in one] == [
        one["webhooks"] for one in expected
    ]
    assert "Secret" not in {one["kind"] for one in manifests}


@pytest.mark.parametrize(
    "settings, flags, has_token",
    [
        ((), {"--runtime-class=auto", "--holder-runtime-class=auto", "--holder-image=moorage:0.1.0"}, True),
        (
            ("runtimeClass=", "cdi=false", "holderImage=small:1", "enforce=true", "hamiCoreImage=hami:2"),
            {"--runtime-class=", "--holder-runtime-class=", "--holder-image=small:1"}
            | {"--no-cdi", "--hami-core-image=hami:2"},
            False,
        ),
    ],
)
def test_the_values_for_sharing_become_flags(settings, flags, has_token):
    manifests = rendered(*(f"sharing.{one}" for one in settings))
    pods = [one["spec"]["template"]["spec"] for one in manifests if one["kind"] == "Deployment"]
    given = {flag for pod in pods for flag in pod["containers"][0]["args"]}
    assert {flag for flag in given if any(word in flag for word in ("runtime", "cdi", "image"))} == flags
    assert any(one.get("automountServiceAccountToken") for one in manifests) == has_token


@pytest.mark.parametrize("tag", ["20250101", "v1.2"])
def test_the_image_has_the_tag_of_the_values_file(tag):
    assert f'image: "moorage:{tag}"' in helm_template(values=f"image: {{tag: {tag}}}").stdout


@pytest.mark.parametrize(
    "flag, fixed",
    [
        ("--set=fixedUserIDs=auto", True),
        ("--set=fixedUserIDs=false", False),
        ("--api-versions=security.openshift.io/v1", False),
    ],
)
def test_pods_ask_for_fixed_ids_except_on_openshift(flag, fixed):
    pods = [one["spec"]["template"]["spec"] for one in rendered(flags=[flag]) if one["kind"] == "Deployment"]
    ids = {"runAsUser", "runAsGroup", "fsGroup"} if fixed else set()
    assert [pod["securityContext"].keys() for pod in pods] == [{"runAsNonRoot", "seccompProfile"} | ids] * 2


@pytest.mark.parametrize(
    "flags, wanted",
    [
        ([], False),
        (["--api-versions=karpenter.sh/v1"], True),
        (["--api-versions=karpenter.sh/v1", "--set=sharing.standIns=false"], False),
        (["--set=sharing.standIns=true"], True),
    ],
)
def test_stand_in_pods_get_their_namespace_only_beside_an_autoscaler(flags, wanted):
    assert ("moorage-stand-ins" in [one["metadata"]["name"] for one in rendered(flags=flags)]) == wanted


def test_a_holder_takes_its_user_from_the_image():
    holder = str(holder_pod("node", "card", HolderSpec("moorage")))
    assert "runAsUser" not in holder
    assert "'runAsNonRoot': True" in holder
    assert "\nUSER 65532:65532\n" in (ROOT / "Dockerfile").read_text()


def test_rendering_without_a_cluster_yields_no_crd():
    assert "CustomResourceDefinition" not in {one["kind"] for one in rendered(flags=["--include-crds"])}


def test_each_shard_has_its_own_deployment():
    manifests = rendered("scheduler.shards=3", "sharing.enabled=false")
    pods = [one["spec"]["template"]["spec"] for one in manifests if one["kind"] == "Deployment"]
    names = [{entry["name"]: entry["value"] for entry in pod["containers"][0]["env"]} for pod in pods]
    assert [(env["SCHEDULER_POD_NAME"], env["SCHEDULER_NUM"]) for env in names] == [
        (f"moorage-scheduler-{shard}", "3") for shard in range(3)
    ]


@pytest.mark.parametrize(
    "setting, named",
    [("image.repository=", "image.repository"), ("scheduler.shards=0", "shards"), ("dryrun=true", "dryrun")],
)
def test_the_error_names_an_invalid_value(setting, named):
    result = helm_template(setting)
    assert result.returncode != 0
    assert named in result.stderr
