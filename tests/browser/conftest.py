import os
import shutil
import subprocess

import pytest
from browser import PROGRAM, Browser


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not shutil.which(PROGRAM):
        pytest.skip(f"{PROGRAM} is not on PATH; `scripts/provide.sh test` installs it or says why not")
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of some rows. The page must then fetch nothing, and raise and log no error."""
    page = tmp_path / "report.html"

    def open_report(rows, name="trace.csv", header="Thread,Time,Action,Pointer,Size,Stream,Tag,Reserved"):
        (tmp_path / name).write_text("\n".join([header, *rows]), encoding="utf-8", errors="surrogateescape")
        subprocess.run([os.environ["TENSORHOLD_COMMAND"], "report", tmp_path / name, "-o", page], check=True)
        browser.resize(1400)
        browser.open(page)
        return browser

    yield open_report
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Runtime.exceptionThrown") == []
    assert [each for each in browser.seen("Log.entryAdded") if each["entry"]["level"] == "error"] == []
