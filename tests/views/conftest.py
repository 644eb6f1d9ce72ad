import pytest

from moorage.cli.app import run_command
from tests.support.browser import DRAWN, chromium


# Not session-scoped: while Playwright runs, no other event loop can run in this thread.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """One tab for all of a module's tests, since opening one costs more than most of them."""
    tab = browser.new_page(timezone_id="UTC")
    tab.on("pageerror", lambda error: tab.faults.append(error))
    tab.on("dialog", lambda dialog: tab.faults.append(dialog))
    tab.on("console", lambda message: "Content Security" in message.text and tab.faults.append(message.text))
    tab.on("request", lambda request: tab.asked.append(request.url))
    return tab


@pytest.fixture
def page(tab):
    """A test fails if the page throws or opens a dialog. `page.asked` lists what it requested."""
    tab.faults, tab.asked = [], []
    tab.set_viewport_size({"width": 1440, "height": 700})
    tab.mouse.move(0, 0)
    yield tab
    tab.goto("about:blank")
    assert tab.faults == []


@pytest.fixture
def saved(page, tmp_path):
    """Runs a command with --html and opens the page, which must ask for nothing but itself."""
    file = tmp_path / "page.html"

    def run(*arguments):
        assert run_command([*map(str, arguments), "--html", str(file)]) == 0
        page.goto(file.as_uri())
        page.wait_for_selector(DRAWN, state="attached")
        return page

    yield run
    assert set(page.asked) == {file.as_uri()}
