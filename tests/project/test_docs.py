"""Every code block of the manual, and every notebook, runs.

A block that needs a key, data or hours follows a comment `<!-- not run: why -->`.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)(^<!-- not run: [^\n]+ -->\n)?^```(python|sh)\n(.*?)^```")


@pytest.fixture(autouse=True)
def command_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = [
        (language, code) for skip, language, code in BLOCK.findall(page.read_text()) if not skip
    ]
    for language, shell in (("python", [sys.executable, "-c"]), ("sh", ["bash", "-ec"])):
        script = "\n".join(code for kind, code in blocks if kind == language)
        done = subprocess.run([*shell, script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(name, anchor):
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
        return anchor in (re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings)

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not exists(*link)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_notebooks(path, tmp_path, request):
    import nbformat
    from nbclient import NotebookClient

    if "benchmarks.gold" in path.read_text():
        request.getfixturevalue("data_dir")
    shutil.copytree(path.parent / "recordings", tmp_path / "recordings")
    notebook = nbformat.read(path, as_version=4)
    assert any(cell.get("outputs") for cell in notebook.cells), "its outputs are not saved"
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()


@pytest.mark.slow
def test_the_manuals_code_and_the_examples_pass_mypy(tmp_path):
    for page in PAGES:
        blocks = [
            code for _, language, code in BLOCK.findall(page.read_text()) if language == "python"
        ]
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text("\n".join(blocks))
    for example in (ROOT / "examples").glob("*.py"):
        shutil.copy(example, tmp_path / f"example_{example.name}")
    flags = [
        "--check-untyped-defs",
        "--follow-untyped-imports",
        "--config-file=",
        f"--cache-dir={ROOT / '.mypy_cache' / 'manual'}",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_reference_is_up_to_date():
    made = runpy.run_path(str(ROOT / "scripts" / "reference.py"))["page"]()
    assert made == (ROOT / "docs" / "reference.md").read_text(), "run python scripts/reference.py"
