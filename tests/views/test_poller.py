"""What the live page is told when the API server hangs or cannot be reached."""

import socket
import ssl
import threading

import pytest

from moorage.errors import cause_of
from moorage.kube.config import load_config
from moorage.live.snapshot import take_snapshot
from moorage.views.html import poller
from tests.support.manifests import node, planner


def state_once(polled, condition):
    pause = threading.Event()
    while not condition(state := polled.latest()):
        pause.wait(0.01)
    return state


def test_a_reading_that_hangs_is_overdue_before_it_fails(monkeypatch):
    monkeypatch.setattr(poller, "_PATIENCE", 0.5)
    monkeypatch.setattr(poller, "_PAUSE_FACTOR", 0)
    preview, answers = planner(node("n")).preview(), threading.Semaphore(1)
    polled = poller.SnapshotPoller(lambda: answers.acquire() and preview, "api", 0.01)
    polled.start()
    late = state_once(polled, lambda state: state.get("overdue"))
    assert (late["cluster"]["totals"]["nodes"], late["error"]) == (1, None)
    assert late["serial"] != polled.state["serial"]
    answers.release()
    assert state_once(polled, lambda state: not state.get("overdue"))["serial"] > late["serial"]


def test_a_refused_connection_is_told_in_words(tmp_path, monkeypatch):
    monkeypatch.setattr("moorage.live.snapshot._RETRY_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "config").write_text(
            f"{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}],"
            f" clusters: [{{name: c, cluster: {{server: '{server}'}}}}]}}"
        )
        polled = poller.SnapshotPoller(lambda: take_snapshot(load_config(tmp_path / "config")), server, 3600)
        polled.start()
        error = state_once(polled, lambda state: state["error"])["error"]
    assert error == f"cannot connect to {server}: Connection refused"


@pytest.mark.parametrize(
    "error, words",
    [
        (socket.gaierror(-2, "Name or service not known"), "Name or service not known"),
        (OSError("Multiple exceptions: [Errno 111] one, [Errno 99] two"), "Multiple exceptions: one, two"),
        (ssl.SSLError(1, "[SSL: WRONG_VERSION_NUMBER] wrong"), "[SSL: WRONG_VERSION_NUMBER] wrong"),
    ],
)
def test_no_cause_has_an_error_number(error, words):
    assert cause_of(error) == words
