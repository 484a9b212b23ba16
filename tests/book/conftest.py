import pytest

from tests.book.browsing import DESKTOP
from tools.browser import PROGRAM, chromium


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM:
        pytest.skip("no Chromium found, so the browser tests were skipped")
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """A tab that fails its test on any outside request, missing file or script error."""
    tab = browser.new_page(viewport=DESKTOP, offline=True)
    faults = []
    local = ("file:", "data:", "blob:")
    tab.on("request", lambda sent: sent.url.startswith(local) or faults.append(sent.url))
    tab.on("requestfailed", lambda sent: "NOT_FOUND" in sent.failure and faults.append(sent.url))
    tab.on("pageerror", lambda error: faults.append(error.message))
    yield tab
    tab.close()
    assert faults == []
