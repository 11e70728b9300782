"""The manual's commands and examples run, at small size, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from fedsnn.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:as `([\w/]+\.\w+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SMALL = ["examples=16", "test_examples=10", "test_interval=640", "workers=0"]


@pytest.mark.parametrize("page", ["tutorial", "extending", "federation", "long-runs"])
def test_a_page_runs_from_top_to_bottom(page, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shared_data, variables, commands = f"data.root={tmp_path_factory.getbasetemp() / 'digits'}", {}, 0
    for name, language, code in BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, variables)
        else:
            for line in code.splitlines():
                arguments = shlex.split(line.removeprefix("python -m fedsnn"))
                assert main(arguments + [*SMALL, shared_data] * (arguments[0] == "train")) == 0, line
                commands += 1
    assert commands


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"(?<!\w)\[[^\]]*\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
