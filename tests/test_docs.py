"""The manual keeps up with the functions."""

import ast
import doctest
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ops.calls import CALLS, function

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    "page", ["semantics.md", "other-libraries.md", "groups.md", "migrating.md"]
)
def test_the_examples_run(page):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.testfile(
        str(DOCS / page), module_relative=False, optionflags=flags, encoding="utf-8"
    )
    assert outcome.attempted
    assert not outcome.failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")], ids=lambda p: p.name
)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("name", CALLS)
def test_the_page_of_operations_has_the_real_signature(name):
    page = (DOCS / "ops.md").read_text("utf-8")
    found = re.search(rf"^(?:[\w, ]+ = )?{name}(\(.*?\))$", page, re.MULTILINE | re.DOTALL)
    if not found:
        assert f"`{name}`" in page
        return
    written = ast.parse(f"def f{found[1]}: ...").body[0].args
    parameters = *written.args, written.vararg, *written.kwonlyargs
    names = [argument.arg for argument in parameters if argument]
    assert names == list(inspect.signature(function(name)).parameters)


@pytest.mark.slow
def test_the_example_in_the_readme_runs(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(code)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, tmp_path / "example.py"], capture_output=True, text=True, env=environment
    )
    assert done.stdout == "(2, 64)\n", done.stderr
