import json
import re
import sys
from pathlib import Path

import pytest

from moorage.simulate.fit import unfit_warning
from moorage.simulate.trace import TracePod
from tests.support.gpu_models import team
from tests.support.manifests import write

EXAMPLE = Path(__file__).parents[2] / "examples" / "trace"
TRACE = ("--nodes", EXAMPLE / "nodes.csv", "--pods", EXAMPLE / "pods.csv")
SACCT = Path(__file__).parents[1] / "simulate" / "samples" / "sacct.txt"


def tables(text):
    return [[re.split("   +", line) for line in part.splitlines()] for part in text.split("\n\n")]


@pytest.fixture
def small(tmp_path):
    (tmp_path / "n.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nn,8000,8192,4,T4\n")
    rows = "a,1,1,1,600,q\x1b[2J\nb,1,1,2,1000,\nc,1,1,1,400,\nd,1,1,0,0,\ne,1,1,2,1000,\n"
    (tmp_path / "p.csv").write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli,queue\n" + rows)
    return "--nodes", tmp_path / "n.csv", "--pods", tmp_path / "p.csv"


@pytest.fixture
def timed(small, tmp_path):
    """Four GPUs, where `urgent` evicts `long` after an hour, and `huge` never fits."""
    header = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time,queue,priority,preemptible\n"
    rows = "long,1,1,4,3600,14400,x,0,true\nurgent,1,1,2,7200,10800,x,9,\nhuge,1,1,8,7200,7300,y,0,\n"
    (tmp_path / "p.csv").write_text(header + rows)
    return small


def test_the_runs_of_the_first_policy(moorage, timed, tmp_path):
    printed = moorage(
        "simulate", *timed, "--runs", tmp_path / "r.csv", "--policy", "fgd", "--policy", "spread"
    )
    assert (tmp_path / "r.csv").read_text().splitlines() == [
        "name,queue,node,start,end,outcome",
        "long,x,n,3600,7200,evicted",
        "urgent,x,n,7200,10800,finished",
        "long,x,n,10800,21600,finished",
    ]
    assert "r.csv gets the runs of the first policy, fgd" in printed.err


@pytest.mark.parametrize(
    "options, refused, waiting, useful",
    [((), 1, 0, 14), (("--until", "4h"), 0, 1, 6)],
    ids=["whole", "until"],
)
def test_useful_work_and_unstarted_pods(moorage, timed, options, refused, waiting, useful):
    (total,) = json.loads(moorage("simulate", *timed, *options, "-o", "json").out)["policies"]
    assert (total["placed"], total["refused"], total["waiting"]) == (2, refused, waiting)
    assert (total["gpuHours"], total["lostGpuHours"], total["usefulGpuHours"]) == (useful + 4, 4, useful)
    assert [(each["queue"], each["usefulGpuHours"]) for each in total["queues"]] == [("x", useful), ("y", 0)]
    title, headline, by_queue, _, legend = tables(moorage("simulate", *timed, *options).out)
    assert title == [[f"3 pods on 1 node with 4 GPUs{', until 4h' if options else ''}; averages over time"]]
    assert headline[0][:4] == ["POLICY", "USEFUL", "USEFUL GPU-HOURS", "LOST GPU-HOURS"]
    assert dict(zip(*headline, strict=True))["WAITING" if options else "REFUSED"] == "1"
    assert headline[1][1] == ("50.00%" if options else "70.00%")
    assert [float(headline[1][2]), *(float(row[3]) for row in by_queue[1:])] == [useful, useful, 0]
    assert [heading for heading, _ in legend] == headline[0]


def test_settings_side_by_side_rank_by_useful_work(moorage, timed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.csv").write_text(Path("p.csv").read_text().replace("x,0,true", "x,0,"))
    Path("evict.yaml").write_text("preemptibleByDefault: true")
    Path("wait.yaml").write_text("holdAfter: 1h")
    command = "simulate", *timed, "--config", "evict.yaml", "--config", "wait.yaml"
    assert [row[:4] for row in tables(moorage(*command).out)[1]] == [
        ["SETTINGS", "USEFUL", "USEFUL GPU-HOURS", "LOST GPU-HOURS"],
        ["evict.yaml", "70.00%", "14.0", "4.0"],
        ["wait.yaml", "87.50%", "14.0", "0.0"],
    ]
    both = json.loads(moorage(*command, "--policy", "fgd", "--policy", "spread", "-o", "json").out)
    assert [(each["config"], each["policy"], each["usefulPercent"]) for each in both["policies"]] == [
        (config, policy, useful)
        for config, useful in (("evict.yaml", 70), ("wait.yaml", 87.5))
        for policy in ("fgd", "spread")
    ]


def test_a_slower_replay_gains_nothing_from_pods_that_never_end(moorage, tmp_path):
    header = "name,cpu_milli,memory_mib,num_gpu,creation_time,scheduled_time,deletion_time\n"
    (tmp_path / "p.csv").write_text(header + "server,1,1,1,0,0,\njob,1,1,1,0,7200,10800\n")
    result = json.loads(moorage("simulate", "--nodes", "1x2", "--pods", tmp_path / "p.csv", "-o", "json").out)
    assert [each["usefulGpuHours"] for each in (result["actual"], *result["policies"])] == [4, 4]


@pytest.mark.parametrize(
    "options, useful, waiting, median",
    [
        ((), (5, 0.5), 0, 60),
        (("--until", "30m"), (5 * 29 / 60, 1 / 6), 0, 60),
        (("--until", "35m"), (5 * 34 / 60, 0.25), 2, 60),
    ],
)
def test_what_happened_is_added_up_like_a_replay(moorage, options, useful, waiting, median):
    printed = moorage("simulate", "--nodes", "2x8", "--pods", SACCT, *options, "-o", "json")
    actual, [replayed] = (json.loads(printed.out)[key] for key in ("actual", "policies"))
    assert (actual["evictions"], actual["lostGpuHours"], replayed["evictions"]) == (1, 0.1667, 0)
    assert (actual["waiting"], actual["medianWaitSeconds"], actual["fragmentationPercent"]) == (
        waiting,
        median,
        None,
    )
    hours = {each["queue"]: each["usefulGpuHours"] for each in actual["queues"]}
    assert (hours["physics"], hours["root-jobs"]) == pytest.approx(useful, abs=1e-3)
    assert (replayed["placed"], replayed["p95WaitSeconds"]) == (actual["pods"], 0)


@pytest.mark.parametrize("options", [("--no-departures",), ("--inflate", "1")])
def test_what_happened_is_not_shown_beside_another_workload(moorage, options):
    assert (
        json.loads(moorage("simulate", "--nodes", "2x8", "--pods", SACCT, *options, "-o", "json").out)[
            "actual"
        ]
        is None
    )


@pytest.mark.parametrize(
    "nodes, refused, said",
    [
        ("2x8,model=A100", 0, "left out 2 jobs"),
        ("2x8,model=T4", 1, "no node can take 1 pod, such as '8_1', which asks for 1 GPU (a100), 4 CPUs"),
        ("2x3", 0, "the traced cluster had 8 GPUs in use at once, and --nodes has only 6"),
    ],
)
def test_nodes_that_do_not_suit_the_trace_are_pointed_out(moorage, nodes, refused, said):
    printed = moorage("simulate", "--nodes", nodes, "--pods", SACCT, "-o", "json")
    assert json.loads(printed.out)["policies"][0]["refused"] == refused
    assert said in printed.err.splitlines()[-1]


@pytest.mark.parametrize("milli, said", [(1000, "1 CPU"), (500, "0.5 CPUs")])
def test_one_cpu_is_singular(milli, said):
    assert f"1 GPU, {said} and 1 MiB" in unfit_warning([], [TracePod("p", milli, 1, 1)])


@pytest.mark.parametrize(
    "text, seconds",
    [("5000.5", 5000.5), ("168h", 604800), ("7d", 604800), ("0.5d", 43200), ("1d1h30m", 91800)],
)
def test_until_takes_seconds_or_a_duration(moorage, timed, text, seconds):
    result = json.loads(moorage("simulate", *timed, "--until", text, "-o", "json").out)
    assert (result["untilSeconds"], result["policies"][0]["durationSeconds"]) == (seconds, seconds - 3600)


@pytest.mark.parametrize(
    "options, cause",
    [
        *(
            ((text,), "is not a time such as")
            for text in ("", "soon", "nan", "inf", "-5", "7d-1h", "1w", "9" * 400)
        ),
        *(((text,), "is not above zero") for text in ("0", "0d", "-1h")),
        (("1h",), "--until: 1h is not after the first arrival, at 3600"),
        (("7d", "--no-departures"), "cannot be used with --no-departures"),
    ],
)
def test_an_unusable_until_exits_with_two(moorage, timed, options, cause):
    assert cause in moorage("simulate", *timed, "--until", *options, status=2).err


def test_policies_side_by_side_on_the_example(moorage, cached_replays):
    options = "--queues", EXAMPLE / "queues.yaml", "--policy", "default", "--policy", "spread", "-o", "json"
    result = json.loads(moorage("simulate", *TRACE, *options).out)
    default, spread = result["policies"]
    assert (result["pods"], default["placed"], spread["policy"]) == (400, 400, "spread")
    assert default["p95WaitSeconds"] < spread["p95WaitSeconds"]
    assert default["fragmentationPercent"] < spread["fragmentationPercent"]
    assert [each["queue"] for each in default["queues"]] == ["product", "research", "vision"]
    useful = [each["usefulGpuHours"] for each in (default, spread)]
    assert useful[0] == pytest.approx(useful[1], abs=1e-3)


def test_the_table_and_the_placements(moorage, small, tmp_path):
    printed = moorage("simulate", *small, "--no-departures", "--placements", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "name,node,gpus\na,n,0\nb,n,1|2\nc,n,0\nd,n,\n"
    assert printed.out.splitlines()[3].split() == ["default", "75.00%", "25.00%", "3.0", "1", "0"]
    assert "q\\x1b[2J" in printed.out
    assert printed.err == ""


def test_a_trace_with_no_times_has_no_departures(moorage, small):
    printed = moorage("simulate", *small, "-o", "json")
    assert json.loads(printed.out)["departures"] is False
    assert "has no times" in printed.err


def test_the_policy_comes_from_the_settings(moorage, small, tmp_path):
    (tmp_path / "c.yaml").write_text("policy: fgd")
    result = json.loads(moorage("simulate", *small, "--config", tmp_path / "c.yaml", "-o", "json").out)
    assert [each["policy"] for each in result["policies"]] == ["fgd"]


def test_a_terminal_gets_a_progress_bar(moorage, small, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in moorage("simulate", *small, "--no-departures").err


@pytest.mark.parametrize(
    "options, cause",
    [
        (("--inflate", "nan"), "--inflate: nan is not a ratio"),
        (("--inflate", "0"), "--inflate: 0 is not a ratio"),
        (("--policy", "tight"), "'tight' is not one of"),
        (("--pods", "absent.csv"), "absent.csv: cannot be read"),
        (("--placements", "absent/out.csv"), "cannot be written"),
        (("--placements", "p.csv"), "is one of the input files"),
        (("--runs", "n.csv"), "--runs: n.csv is one of the input files"),
        (("--runs", "absent/out.csv"), "--runs: absent/out.csv cannot be written"),
        (("--runs", "out", "--placements", "./out"), "--runs and --placements both name out"),
        (("--runs", "-"), "--runs: give a file name"),
        (("--until", "7d"), "--until needs pods that have times"),
    ],
)
def test_unusable_arguments_exit_with_two(moorage, small, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in moorage("simulate", *small, *options, status=2).err


def test_quotas_by_gpu_model_count_and_a_missing_model_is_named(moorage, small, tmp_path):
    queues = write(tmp_path / "q.yaml", team("default", T4={"limit": 2}, H100={"quota": 1}))
    printed = moorage("simulate", *small, "--queues", queues, "--placements", tmp_path / "placed.csv")
    assert [line[0] for line in (tmp_path / "placed.csv").read_text().splitlines()[1:]] == ["a", "b", "d"]
    assert "Queue/default: no node has GPUs whose nvidia.com/gpu.product is H100" in printed.err
