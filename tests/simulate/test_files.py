import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.errors import InputError
from moorage.model.replay import Outcome, Run, RunOutcome
from moorage.simulate.files import placements_csv, read_nodes, read_pods, runs_csv
from moorage.simulate.trace import ActualRun, TraceNode, TracePod

HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time\n"
ROWS = "é,12000,1048576,1,460,V100|T4|T4,10.5,100,40\nb,0,0,0,0,,7,,\n"
CLEAN = HEADER + ROWS
PODS = [
    TracePod("é", 12000, 1048576, 1, 460, ("T4", "V100"), 10.5, 60, actual=(ActualRun(40, 100),)),
    TracePod("b", 0, 0, 0, arrival=7),
]
SEMICOLONS = CLEAN.replace(",", ";")

VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": "sep=;\n" + SEMICOLONS.replace("10.5", "10,5"),
    "upper case": HEADER.upper() + ROWS,
    "words": HEADER.replace("_", " ").title() + ROWS,
    "camel case": HEADER.replace("cpu_milli", "cpuMilli").replace("memory_mib", "memoryMiB") + ROWS,
    "title": "Pods of May,,\n\nexported by name, today\n" + CLEAN,
    "blank rows and comments": HEADER + "\n,,,,\n# first\n" + ROWS + "  \n",
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "short row": CLEAN.replace("7,,", "7"),
    "header again": HEADER + ROWS.replace("\nb", "\n" + HEADER + "b"),
    "floats": CLEAN.replace("12000", "1.2E+04").replace("460", "460.0"),
    "thousands": CLEAN.replace("12000", '"12,000"').replace("1048576", "1 048 576"),
    "thousands with points": SEMICOLONS.replace("1048576", "1.048.576").replace("12000", "12.000,00"),
    "not available": CLEAN.replace("7,,", "7,NaN,n/a"),
}


def read(text):
    return read_pods(text if isinstance(text, bytes) else text.encode(), "pods.csv")


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_csv_variant_gives_the_same_pods(variant):
    assert read(VARIANTS[variant]) == (PODS, [])


GROUPS = "name,cpu_milli,memory_mib,num_gpu,group,min_member,queue,priority,preemptible,expected_runtime\n"


def test_optional_columns_are_read():
    [pod], _ = read(GROUPS + "a,1,2,3,g,4,q,-5,Yes,60\n")
    more = {"group": "g", "min_member": 4, "queue": "q", "priority": -5, "preemptible": True}
    assert pod == TracePod("a", 1, 2, 3, 1000, expected_runtime=60, **more)


@pytest.mark.parametrize(
    "text, message",
    [
        ("", ":1: the file is empty"),
        ("title\nname,cpu_milli,memory,num_gpu\n", ":2: the header has no column memory_mib"),
        (HEADER[:-1] + ",Name\n", ":1: column 10 (name): the header has this name twice"),
        (CLEAN.replace("12000", "lots"), ":2: column 2 (cpu_milli): 'lots' is not a number"),
        (CLEAN.replace("12000", "NaN"), ":2: column 2 (cpu_milli): 'NaN' is not a number"),
        (CLEAN.replace("12000", ""), ":2: column 2 (cpu_milli): a value is missing"),
        (
            CLEAN.replace("12000", "-1"),
            ":2: column 2 (cpu_milli): '-1' is out of range: it must be at least 0",
        ),
        (CLEAN.replace("12000", "1e999"), ":2: column 2 (cpu_milli): '1e999' is out of range"),
        (CLEAN.replace("460", "0.46"), ":2: column 5 (gpu_milli): '0.46' is out of range"),
        (CLEAN.replace("460", "1001"), "(gpu_milli): '1001' is out of range: it must be at most 1,000"),
        (CLEAN.replace(",1,", ",1.5,"), ":2: column 4 (num_gpu): '1.5' is not a whole number"),
        (SEMICOLONS.replace("12000", "12.000"), ":2: column 2 (cpu_milli): '12.000' is ambiguous"),
        (
            CLEAN.replace("100,40", "30,40"),
            ":2: column 8 (deletion_time): 30 is before its scheduled_time, 40",
        ),
        (CLEAN + "\nb,1,1,1\n", ":5: column 1 (name): 'b' is on line 3 too"),
        (CLEAN + "c,1,1\n", ":4: column 4 (num_gpu): a value is missing"),
        (CLEAN + "Total,12000,1048576,1\n", ":4: column 1 (name): 'Total' looks like a row of totals"),
        (CLEAN + "c,1,1,1,1,,1,1,1,1\n", ":4: column 10: the row has 10 cells, and the header only 9"),
        (CLEAN.replace("V100", '"V100'), ":2: column 6: a quote is never closed"),
        (CLEAN.encode("latin-1"), ":2: not valid UTF-8"),
        (GROUPS + "a,1,1,1,g,2\nb,1,1,1,g,3\n", ":3: column 6 (min_member): 3, but line 2 has 2"),
        (GROUPS + "a,1,1,1,,,,,maybe\n", ":2: column 9 (preemptible): 'maybe' is neither true nor false"),
    ],
)
def test_a_bad_file_gets_its_line_and_column(text, message):
    with pytest.raises(InputError) as raised:
        read(text)
    assert str(raised.value).startswith("pods.csv:")
    assert message in str(raised.value)


def test_a_misspelt_column_is_warned_of():
    _, warnings = read("name,cpu_milli,memory_mib,num_gpu,min_members,qos\n")
    assert warnings == ["pods.csv:1: the column 'min_members' is not read; did you mean min_member?"]


def test_the_nodes_file_is_read_and_checked():
    header = b"sn,cpu_milli,memory_mib,gpu,model\n"
    assert read_nodes(header + b"a,1,2,0,\n", "n.csv") == ([TraceNode("a", 1, 2, 0)], [])
    with pytest.raises(InputError, match="no node below the header"):
        read_nodes(header, "n.csv")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 5), st.text(',;"\n\r\0 .-e019é#\u0663', max_size=8))
def test_any_damage_gives_pods_or_a_message(start, length, text):
    try:
        pods, _ = read(CLEAN[:start] + text + CLEAN[start + length :])
    except InputError as error:
        assert str(error).startswith("pods.csv:")
    else:
        assert all(pod.name and 0 < pod.gpu_milli <= 1000 for pod in pods)


def test_names_stay_text_in_the_placements():
    names = ["=1+1", "@a", 'a,"b"\nc', "a\rb", "plain"]
    outcomes = [Outcome(name, "q", 2, 0, 0, node=name, cards=(0, 3)) for name in names]
    rows = list(
        csv.reader(io.StringIO(placements_csv([*outcomes, Outcome("refused", "q", 1, 0, 0)]), newline=""))
    )
    assert rows == [["name", "node", "gpus"], *([name, name, "0|3"] for name in ["'=1+1", "'@a", *names[2:]])]


@pytest.mark.parametrize("name, cell", [("=1+1", "'=1+1"), ("-a", "'-a"), ('a,"b"\rc', 'a,"b"\rc')])
def test_names_stay_text_and_times_keep_their_digits_in_the_runs(name, cell):
    text = runs_csv([Run(name, name, 1, name, 0.1 + 0.2, 1_700_000_001.0, RunOutcome.EVICTED)])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["name", "queue", "node", "start", "end", "outcome"],
        [cell, cell, cell, "0.3", "1700000001", "evicted"],
    ]


@pytest.mark.parametrize("mark", ["NA", "NULL", "#N/A", "-"])
def test_a_null_marker_is_not_read_as_a_group_queue_or_model(mark):
    text = "name,cpu_milli,memory_mib,num_gpu,group,queue,gpu_spec\n"
    text += f"a,1,2,3,{mark},{mark},{mark}\nb,1,2,3,,na,\n"
    assert read(text)[0] == [TracePod("a", 1, 2, 3), TracePod("b", 1, 2, 3, queue="na")]


@pytest.mark.parametrize(
    "separator, cpu, time, other_time, expected",
    [
        ("\t", "1", "12.345", "7", (1, 12.345)),
        ("|", "1", "12.345", "7", (1, 12.345)),
        (";", "1", "12.345", "7.5", (1, 12.345)),
        (";", "12.000", "12,345", "7,5", (12000, 12.345)),
        ("\t", "12,000", "12.345", "0.125", (12000, 12.345)),
        ("\t", "1", "12.345", "1.000.000", (1, 12345)),
        ("\t", "12.000", "1", "7", None),
        ("\t", "1", "12,345", "7", None),
        (";", "1", "12.345", "7", None),
        ("\t", "1,0", "12.345", "7.5", None),
    ],
)
def test_three_digits_after_a_mark_follow_the_other_numbers(separator, cpu, time, other_time, expected):
    header = ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time")
    text = "\n".join(
        map(separator.join, [header, ("1,5", cpu, "0", "0", time), ("b", "0", "0", "0", other_time)])
    )
    if expected is None:
        with pytest.raises(InputError, match=r":2: .* is ambiguous"):
            read(text)
    else:
        assert read(text)[0][0] == TracePod("1,5", expected[0], 0, 0, arrival=expected[1])
