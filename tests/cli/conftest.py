import pytest

from moorage.cli.app import run_command
from moorage.simulate.replay import replay

_REPLAYS = {}


@pytest.fixture
def moorage(capsys):
    """Runs a command in this process, checks its exit status, and returns its `.out` and `.err`."""

    def run(*arguments, status=0):
        code = run_command([str(each) for each in arguments])
        printed = capsys.readouterr()
        assert code == status, printed.err
        assert status == 0 or printed.out == ""
        return printed

    return run


@pytest.fixture
def cached_replays(monkeypatch):
    """Lets tests share the result of an identical replay, since the example trace takes seconds."""

    def cached(trace, settings, *, progress, **options):
        key = repr((trace, settings, options))
        if key not in _REPLAYS:
            _REPLAYS[key] = replay(trace, settings, progress=progress, **options)
        return _REPLAYS[key]

    monkeypatch.setattr("moorage.simulate.comparison.replay", cached)
