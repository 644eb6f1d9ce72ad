import pytest

from moorage.cli.app import run_command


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
