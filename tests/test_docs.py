"""Every example in the docs runs, and prints what the docs say it prints."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_page(page, capsys, tmp_path, monkeypatch):
    """A `text` block that directly follows a `python` block is its output."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for code, output in re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", page.read_text(), re.DOTALL):
        exec(compile(code, page.name, "exec"), names)
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(output, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_demo_matches_scikit_learn(capsys):
    runpy.run_path(str(ROOT / "examples" / "digits.py"))
    theirs, ours = re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)
    assert ours == theirs
