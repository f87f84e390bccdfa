"""The examples in the docs run, their links resolve, and every training setting is documented."""

import re
import shutil
from pathlib import Path

import pytest

import sgtool
from sgtool.training.settings import TrainingSettings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("weights/*/README.md")), *sorted((ROOT / "docs").glob("*.md"))]


def list_python_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", list(filter(list_python_examples, PAGES)), ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(list_python_examples(page)), str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file_name if file_name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_every_training_setting_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("training.md", "detectors.md"))
    assert [name for name in TrainingSettings.__struct_fields__ if f"`{name}`" not in text] == []


def test_examples_import_only_the_top_level_package():
    assert not [page.name for page in PAGES if "from sgtool." in page.read_text()]


def test_readme_example_lists_the_first_relations_of_its_image():
    readme = (ROOT / "README.md").read_text()
    image, comment = re.search(r"^sgtool detect (examples/\S+) +# (.+)", readme, re.M).groups()
    expected = comment.split(", ")
    (graph,) = sgtool.detect([ROOT / image])
    assert list(map(" ".join, graph.triplets()))[: len(expected)] == expected
