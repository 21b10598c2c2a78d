"""The docs' examples run, each page's in order, in a folder that holds only the example file."""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?```(python|console)\n(.*?)```", re.DOTALL)


def examples(page):
    return [(language, text) for skipped, language, text in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, cli):
    shutil.copy(ROOT / "scripts/example.fa", ".")
    namespace = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(textwrap.dedent(text), page.name, "exec"), namespace)
            continue
        for command in re.findall(r"(?m)^\$ gpukern (.*)", text):
            result = cli(*shlex.split(command, comments=True))
            assert result.exit_code == 0, f"{command}: {result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
