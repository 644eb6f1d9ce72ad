import json
import sys
from pathlib import Path

import pytest

from tests.support.gpu_models import team
from tests.support.manifests import write

EXAMPLE = Path(__file__).parents[2] / "examples" / "trace"
TRACE = ("--nodes", EXAMPLE / "nodes.csv", "--pods", EXAMPLE / "pods.csv")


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
    title, _, header, row, *_, x, y = moorage("simulate", *timed, *options).out.splitlines()
    assert title == f"3 pods on 1 node with 4 GPUs{', until 4h' if options else ''}; averages over time"
    assert (header.split()[3], row.split()[3]) == ("WAITING" if options else "REFUSED", "1")
    assert header.endswith("USEFUL GPU-HOURS")
    assert [float(line.split()[-1]) for line in (row, x, y)] == [useful, useful, 0]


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
