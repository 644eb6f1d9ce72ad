import pytest

from moorage.cli.app import run_command
from moorage.cli.volcano_flags import translate_volcano_flags

SHARDED = {"MULTI_SCHEDULER_ENABLE": "true", "SCHEDULER_NUM": "3", "SCHEDULER_POD_NAME": "s-0"}


@pytest.mark.parametrize(
    "flags, environment, cause",
    [
        (
            "",
            SHARDED | {"SCHEDULER_POD_NAME": "scheduler"},
            "SCHEDULER_POD_NAME: 'scheduler' is not a name and",
        ),
        ("", SHARDED | {"SCHEDULER_POD_NAME": "s-7d9f-x2x4z"}, "is not a name and a number"),
        ("", SHARDED | {"SCHEDULER_POD_NAME": "s-3"}, "not one of the 3 shards s-0 to s-2"),
        ("", SHARDED | {"SCHEDULER_POD_NAME": "s-01"}, "not one of the 3 shards"),
        ("", SHARDED | {"SCHEDULER_NUM": "0"}, "SCHEDULER_NUM: '0' is not a number from 1"),
        ("", SHARDED | {"SCHEDULER_NUM": "three"}, "SCHEDULER_NUM: 'three' is not a number"),
        ("--shards=-1", SHARDED, "--shards: '-1'"),
        ("--shards=2", {}, "a shard needs --shard-name or SCHEDULER_POD_NAME"),
        ("--shard-by=a,b", {}, "--shard-by: 'a,b' is not a label key"),
        ("--node-selector=gpu", {}, "'gpu' is not KEY:VALUE"),
        ("--leader-elect=maybe", {}, "--leader-elect: 'maybe'"),
        ("--leader-elect-lease-duration=10s", {}, "shorter than the lease duration (10s)"),
        ("--leader-elect-retry-period=0", {}, "is not above zero"),
    ],
)
def test_a_bad_flag_is_an_error_at_start(flags, environment, cause, monkeypatch, capsys, tmp_path):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert run_command(["run", f"--kubeconfig={tmp_path / 'absent'}", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "given, read",
    [
        ("--cdi=true", ["--cdi"]),
        ("--cdi=false", ["--no-cdi"]),
        ("--leader-elect=false", ["--no-leader-elect"]),
        ("--dry-run=false", []),
    ],
)
def test_a_switch_takes_a_value_as_in_go(given, read):
    assert translate_volcano_flags([given]) == read
