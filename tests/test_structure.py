"""What the layers' contract cannot say."""

import ast
import re
from collections import Counter
from pathlib import Path

import orchestrator

PACKAGE = Path(orchestrator.__file__).parent
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
SQL = re.compile(r"\b(SELECT .*FROM|INSERT INTO|DELETE FROM|UPDATE \w+ SET)\b|\.(query|refs|statuses)\(")


def test_only_the_journal_holds_sql_on_the_store():
    outside = {name for name, text in SOURCES.items() if SQL.search(text) and not name.startswith("journal/")}
    assert outside == {"gate/blast/outline.py"}  # It has a cache of its own.


def test_a_class_name_means_one_thing():
    trees = map(ast.parse, SOURCES.values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert {name for name, count in names.items() if count > 1} == set()


def test_the_architecture_page_names_files_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+\.py)`", page))
    assert len(named) > 10 and not named - SOURCES.keys()
