"""Runs the manual's examples, each page with the guide's sample data.

`python` and `sh` blocks must succeed, and a `console` block must print the output that it contains. Blocks
that need a network, a GPU or a cluster are marked `shell` or `py`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import reference_page
from tests.support import (
    ROOT,
)

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"^```(python|sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_shell(script):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment, text=True, **streams)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples(page):
    sample_data, namespace = extract_examples(ROOT / "docs/guide.md")[0], {}
    for language, text in dict.fromkeys([sample_data, *extract_examples(page)]):
        if language == "python":
            exec(text, namespace)
        elif language == "sh":
            assert (result := run_shell(text)).returncode == 0, result.stdout
        else:
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, expected = step.partition("\n")
                assert run_shell(command).stdout == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_command_reference_is_up_to_date():
    """On failure, run `make reference`. Whitespace is ignored because click versions wrap differently."""
    assert (ROOT / "docs/commands.md").read_text().split() == reference_page.render_page().split()
