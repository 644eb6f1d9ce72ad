"""Runs the commands of docs/tutorial.md in order, on a cluster with the sandbox's nodes."""

import shlex
from functools import partial

from moorage.cli.app import run_command
from moorage.sandbox.cluster import initial_objects
from tests.support.manual import ROOT, TUTORIAL, is_shown, sessions
from tests.support.waiting import eventually


def test_each_command_prints_what_is_shown(plane, kubelets, start_scheduler, capsys, monkeypatch):
    plane.start_controller_manager()
    plane.api.create_all(initial_objects(4, 8, None, False))
    start_scheduler()
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    monkeypatch.chdir(ROOT)

    def run(program, *words):
        if program == "kubectl":
            return plane.kubectl(*words)
        assert program == "moorage"
        capsys.readouterr()
        run_command(words)
        return "".join(capsys.readouterr())

    def prints(command, shown):
        printed = run(*shlex.split(command))
        assert is_shown(printed, shown), f"{command} prints:\n{printed}"
        return True

    steps = list(sessions(TUTORIAL))
    assert steps
    for command, shown in steps:
        eventually(partial(prints, command, shown), timeout=30)
