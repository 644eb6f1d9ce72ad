"""Job histories as they are published. The samples are made up."""

import json
from pathlib import Path

import pytest

from moorage.errors import InputError
from moorage.simulate.files import read_nodes, read_pods
from moorage.simulate.trace import ActualRun, TracePod
from moorage.simulate.uniform_nodes import uniform_nodes

SAMPLES = {path.name: path.read_text() for path in (Path(__file__).parent / "samples").iterdir()}
SACCT = SAMPLES["sacct.txt"]
SHORT = "JobID|Submit|Start|End|AllocTRES|State\n"


def read(text, queue_column=None):
    return read_pods(text.encode(), "jobs", queue_column)


def pod(name, cpus, memory_mib, gpus, queue, arrival, *runs, **more):
    actual = tuple(ActualRun(*run) for run in runs)
    duration = actual[-1].end - actual[-1].start
    times = {"arrival": arrival, "duration": duration, "actual": actual}
    return TracePod(name, cpus * 1000, memory_mib, gpus, queue=queue, **times, **more)


def test_sacct():
    pods, warnings = read(SACCT)
    gang = {"group": "7", "expected_runtime": 26 * 3600}
    parts = {"group": "10+", "expected_runtime": 1800}
    assert pods == [
        pod("7/0", 16, 32768, 3, "physics", 0, (60, 3660), **gang),
        pod("7/1", 16, 32768, 2, "physics", 0, (60, 3660), **gang),
        pod("8_1", 4, 2048, 1, "root-jobs", 120, (120, 720, True), (1200, 3000), models=("a100",)),
        pod("10+0", 2, 1536, 0, "biology", 1800, (2400, 3900), **parts),
        pod("10+1", 8, 8192, 2, "biology", 1800, (2400, 3900), **parts),
    ]
    assert warnings == ["jobs: left out 2 jobs that never started, for lack of a run time, such as '8_[2-9]'"]


@pytest.mark.parametrize(
    "text",
    [
        SACCT.replace("\n", "|\n"),
        SACCT.replace("|", ";"),
        SACCT + SACCT,
        SACCT.replace("JobID", "JobIDRaw"),
        "\n".join("|".join(line.split("|")[::-1]) for line in SACCT.splitlines()),
    ],
    ids=["--parsable", "--delimiter", "dumps that overlap", "JobIDRaw", "another order"],
)
def test_other_forms_of_sacct_give_the_same_pods(text):
    assert read(text) == read(SACCT)


@pytest.mark.parametrize(
    "columns, cells, duration, limit",
    [
        ("Elapsed|TimelimitRaw", "1-00:00:05|2880", 86405, 172800),
        ("Elapsed|TimelimitRaw", "05:00|Partition_Limit", 300, None),
        ("ElapsedRaw|Timelimit", "620|10:00", 620, 620),
        ("End|ElapsedRaw", "2026-10-25T02:10:00|1200", 1200, None),  # the clocks went back
    ],
)
def test_run_times_and_limits(columns, cells, duration, limit):
    row = f"1|2026-10-25T02:50:00|2026-10-25T02:50:00|gres/gpu=1|{cells}"
    [found], _ = read(f"JobID|Submit|Start|AllocTRES|{columns}\n{row}")
    assert (found.duration, found.expected_runtime) == (duration, limit)


def test_a_run_that_no_scheduler_cut_is_a_job_of_its_own():
    rows = "1|1700000000|1700000000|1700000100|gres/gpu=1|NODE_FAIL\n"
    rows += "1|1700000100|1700000200|1700000500|gres/gpu=1|COMPLETED\n"
    expected = [pod("1", 0, 0, 1, "default", 0, (0, 100)), pod("1#2", 0, 0, 1, "default", 100, (200, 500))]
    assert read(SHORT + rows) == (expected, [])


def test_acme_takes_neither_its_queue_nor_its_duration_at_their_word():
    assert read(SAMPLES["kalos.csv"])[0] == [
        pod("jobaa/0", 120, 1024000, 8, "Pretrain", 0, (10, 3610), group="jobaa"),
        pod("jobaa/1", 120, 1024000, 8, "Pretrain", 0, (10, 3610), group="jobaa"),
        pod("jobab", 4, 512, 0, "Other", 300, (330, 360)),
    ]
    assert read(SAMPLES["seren.csv"].replace("5002", "5002.0")) == (
        [pod("5001", 128, 0, 8, "SFT", 0, (60, 1860)), pod("5002", 16, 0, 1, "Eval", 120, (1860, 2460))],
        [],
    )


def test_alibaba_has_pods_from_before_its_start_and_past_its_end():
    assert read(SAMPLES["alibaba.csv"])[0] == [
        pod("pod_a", 8, 41472, 1, "shop", 0, (0, 900)),
        pod("pod_c", 2, 16384, 1, "feed", 250.00000000000003, (300, 900)),
        pod("pod_b", 48, 245760, 0, "feed", 600, (600, 600)),
    ]


@pytest.mark.parametrize("as_lines", [False, True])
def test_philly_counts_the_gpus_of_each_attempt(as_lines):
    text = SAMPLES["philly.json"]
    pods, warnings = read("\n".join(map(json.dumps, json.loads(text))) if as_lines else text)
    assert pods == [
        pod("one", 0, 0, 2, "aa11", 0, (60, 660)),
        pod("three", 0, 0, 1, "bb22", 180, (3600, 4320)),
        pod("one#2/0", 0, 0, 1, "aa11", 660, (720, 4320), group="one#2"),
        pod("one#2/1", 0, 0, 1, "aa11", 660, (720, 4320), group="one#2"),
    ]
    assert "left out 1 job that never started" in warnings[0]


def test_phillys_machines():
    nodes, _ = read_nodes(SAMPLES["machines.csv"].encode(), "machines")
    assert [(node.name, node.gpus, node.model) for node in nodes] == [("m1", 8, "24GB"), ("m2", 2, "12GB")]


def test_a_recording_joins_an_evicted_pod_to_its_replacement_and_shrinks_a_gang_to_what_ran():
    marks = {"models": ("A100", "H100"), "priority": -5, "preemptible": True, "expected_runtime": 3600}
    assert read(SAMPLES["recorded.csv"])[0] == [
        pod("ml/a", 1.5, 2048, 1, "research", 0, (5, 600, True), (1200, 3000), gpu_milli=500, **marks),
        pod("web/b", 4, 8192, 8, "default", 300, (600, 3600), group="web/g@1", min_member=1, priority=100),
    ]


@pytest.mark.parametrize(
    "sample, column, queues",
    [
        ("sacct.txt", "partition", {"big", "small"}),
        ("sacct.txt", "qos", {"normal", "low"}),
        ("seren.csv", "user", {"u1", "u2"}),
        ("philly.json", "user", {"u1", "u2"}),
        ("recorded.csv", "namespace", {"ml", "web"}),
    ],
)
def test_any_column_can_name_the_queue(sample, column, queues):
    assert {pod.queue for pod in read(SAMPLES[sample], column)[0]} == queues
    with pytest.raises(InputError, match=r"--queue-by: .* 'team'"):
        read(SAMPLES[sample], "team")


@pytest.mark.parametrize(
    "text, message",
    [
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", "no column Submit, Start; run sacct"),
        ("JobID|Submit|Start|End\n", "has none of AllocTRES, ReqTRES; run sacct"),
        (SHORT, "there is no job in it"),
        (
            SACCT.replace("2026-03-14T08:01", "03/04/26 08:01"),
            ":2: column 8 (Start): '03/04/26 08:01:00' is not",
        ),
        (SACCT.replace("|3600|", "|3.600|"), ":2: column 10 (ElapsedRaw): '3.600' is ambiguous"),
        (SACCT.replace("1-02:00:00", "26h"), ":2: column 11 (Timelimit): '26h' is not a duration"),
        (SACCT.replace("mem=8G", "mem=lots"), ":9: column 13 (ReqTRES): 'mem=lots' is not an amount"),
        (SACCT.replace("node=2", "node=900000"), "more than the limit of 100,000"),
        (
            SACCT.replace("7.batch", "6.batch"),
            ":3: column 1 (JobID): '6.batch' is a step, and its job has no",
        ),
        (SAMPLES["seren.csv"].replace("00:40:00+08:00", "00:40:00"), "whether they state a time zone"),
        (SAMPLES["seren.csv"].replace("2023-03-21 23:59:00+08:00", "45006.99"), "'45006.99' is not a time"),
        (SAMPLES["seren.csv"].replace("gpu_num", "gpus"), ":1: the header has no column gpu_num"),
        (SAMPLES["philly.json"][:-9], "not Philly's cluster_job_log"),
        (SAMPLES["philly.json"].replace("2017-10-17 01:03:00", "noon"), "job 'three': 'noon' is not a time"),
        (SAMPLES["recorded.csv"].replace("evicted", "gone"), ":2: column 5 (outcome): 'gone' is not one of"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_history_gets_its_place_and_cause(text, message):
    with pytest.raises(InputError) as raised:
        read(text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("state", "groups"), [("REQUEUED", ["10+", "10+", "10+#2", "10+#2"]), ("PREEMPTED", ["10+", "10+"])]
)
def test_each_try_of_a_heterogeneous_job_is_a_gang_of_its_own(state, groups):
    rows = [
        f"10+{part}|{day}T08:00:00|{day}T09:00:0{part}|{day}T10:00:00|gres/gpu=1,node=1|{ended}\n"
        for part in (0, 1)
        for day, ended in (("2026-03-15", "COMPLETED"), ("2026-03-14", state))
    ]
    assert [each.group for each in read(SHORT + "".join(rows))[0]] == groups


def test_a_slurm_site_that_does_not_account_for_gpus_is_warned_of():
    _, [warning] = read(SHORT + "1|1700000000|1700000000|1700000100|cpu=1|COMPLETED\n")
    assert "AccountingStorageTRES" in warning


def test_the_short_form_of_nodes():
    first, second, third = uniform_nodes("2x8,model=H100,cpu=96,memory=1Ti+1X0")
    assert (second.cpu_milli, second.memory_mib, second.gpus, second.model) == (96000, 1 << 20, 8, "H100")
    assert ([first.name, second.name, third.name], third.gpus) == (["node-0", "node-1", "node-2"], 0)


@pytest.mark.parametrize(
    "text",
    [
        "0x8",
        "1x9999",
        "999999x8",
        "2x8+",
        "2x8,gpu=1",
        "2x8,cpu",
        "2x8,cpu=many",
        "2x8,cpu=-1",
        "2x8,memory=512",
    ],
)
def test_a_bad_short_form_is_refused(text):
    with pytest.raises(InputError, match="--nodes: "):
        uniform_nodes(text)
