import importlib.util
from pathlib import Path
from threading import Event

import grimp
import pytest
from support.blast import SETTINGS, radius

from orchestrator.gate.blast.radius import survey
from orchestrator.model.artifact import FileChange
from orchestrator.toolchains.roles import is_test

CORE = '''\
"""The core."""
import os
__all__ = ["f", "g"]
LIMIT = 1
TABLE = {}
def _helper(): return LIMIT
def f(): return _helper()
def g(): return len(os.sep)
class Plain:
    def old(self): return 1
class Child(dict):
    def old(self): return 1
try:
    import fast as engine
except ImportError:
    engine = None
'''
NAMES = ("f", "g", "LIMIT", "TABLE", "Plain", "Child", "engine")
USERS = {f"{name}.py": f"from core import {name}\n" for name in NAMES} | {"bare.py": "import core\n"}
EVERYONE = " ".join([*NAMES, "bare"])
PAIR = "def f(): return 1\ndef g(): return 2\n"
NEW_F = PAIR.replace("1", "3")


@pytest.mark.parametrize(
    ("after", "affected"),
    [
        (CORE + "import json, os.path\ndef h(): return json\n", ""),
        (CORE.replace('"g"]', '"g", "h"]') + "h = 1\n", ""),
        (CORE.replace("The core.", "Core!").replace("def f(): ", 'def f():  # note\n    "Doc."\n    '), ""),
        (CORE + "if __name__ == '__main__':\n    f()\n", ""),
        (CORE.replace("class Plain:", "class Plain:\n    def new(self): pass"), ""),
        (CORE.replace("class Plain:", "class Plain:\n    def __eq__(self, other): pass"), "Plain"),
        (CORE.replace("class Child(dict):", "class Child(dict):\n    def get(self): pass"), "Child"),
        (CORE.replace("return 1", "return 2", 1), "Plain"),
        (CORE.replace("def g()", "def g(x)"), "g"),
        (CORE.replace("def g()", "def renamed()"), "g"),
        (CORE.replace("import os", "import ntpath as os"), "g"),
        (CORE.replace("LIMIT = 1", "LIMIT = 2"), "LIMIT f"),
        (CORE.replace("engine = None", "engine = 0"), "engine"),
        (CORE + "TABLE['a'] = 1\nTABLE.update(b=2)\n", "TABLE"),
        (CORE + "def f(): pass\n", "f"),
        (CORE + "def len(x): return 0\n", "g"),
        (CORE + "os.chdir('/')\n", EVERYONE),
        (CORE + "def (", EVERYONE),
        (None, EVERYONE),
    ],
)
def test_only_users_of_what_changed_are_affected(after, affected):
    found = radius({"core.py": CORE, **USERS}, {"core.py": after})
    assert (set(found.direct), found.unread) == ({f"{name}.py" for name in affected.split()}, ())


@pytest.mark.parametrize("root", ["", "src/", "services/api/"])
@pytest.mark.parametrize(
    "use",
    [
        "from pkg.core import NAME as other",
        "import pkg.core\npkg.core.NAME()",
        "import pkg.core as c\nc.NAME()",
        "from pkg import core\ncore.NAME.attribute",
        "from .. import core\ncore.NAME()",
        "from ..core import NAME",
        "def late():\n    from ..core import NAME",
        "from pkg.core import *\ndef run(local): return NAME(local)",
        "from pkg import public_NAME",
        "import pkg\npkg.public_NAME()",
        "from pkg.starred import NAME",
    ],
)
def test_each_way_to_import_is_followed(root, use):
    project = {
        "pkg/__init__.py": "from .core import f as public_f, g as public_g\n",
        "pkg/core.py": PAIR,
        "pkg/starred.py": "from .core import *\nfrom .starred import *\n",
        "pkg/sub/__init__.py": "",
        **{f"pkg/sub/uses_{name}.py": use.replace("NAME", name) for name in "fg"},
    }
    found = radius({root + name: text for name, text in project.items()}, {f"{root}pkg/core.py": NEW_F})
    assert found.direct == found.transitive == (f"{root}pkg/__init__.py", f"{root}pkg/sub/uses_f.py")


@pytest.mark.parametrize("use", ["import core\nrun(core)", "importlib.import_module('core')"])
def test_a_module_used_as_a_whole_meets_any_change_but_no_addition(use):
    project = {"core.py": PAIR, "user.py": use}
    assert radius(project, {"core.py": NEW_F}).direct == ("user.py",)
    assert radius(project, {"core.py": PAIR + "h = 1"}).direct == ()


def test_dependants_of_dependants_are_transitive_and_tests_are_not_counted():
    project = {
        "core.py": PAIR,
        "a.py": "from core import f\nimport c\ndef a(): return f(), c.c",
        "b.py": "from a import a\ndef b(): return a()",
        "c.py": "import b\nc = b.b",
        "quoted.py": "'from core import f'  # import core",
        "tests/helper.py": "from core import f",
        "test_core.py": "from core import f",
    }
    found = radius(project, {"core.py": NEW_F})
    assert (found.direct, found.transitive) == (("a.py",), ("a.py", "b.py", "c.py"))


def test_a_rename_reaches_its_callers_though_the_work_mends_them():
    project = {"core.py": PAIR, "a.py": "from core import f"}
    edits = {name: text.replace(" f", " h") for name, text in project.items()} | {
        "new.py": "from core import h"
    }
    assert radius(project, edits).transitive == ("a.py",)


def test_an_import_means_the_nearest_project_and_not_a_namesake_of_the_standard_library():
    project = {
        f"{side}/app/{name}": text
        for side in "xy"
        for name, text in {"__init__.py": PAIR, "use.py": "from app import f"}.items()
    }
    assert radius(project, {"y/app/__init__.py": NEW_F}).direct == ("y/app/use.py",)
    project = {"src/json.py": PAIR, "src/run.py": "from json import f", "other.py": "from json import f"}
    assert radius(project, {"src/json.py": NEW_F}).direct == ("src/run.py",)


def test_a_namespace_package_needs_no_init():
    project = {"src/ns/core.py": PAIR, "src/ns/a.py": "from .core import f", "b.py": "from ns.core import f"}
    assert radius(project, {"src/ns/core.py": NEW_F}).direct == ("b.py", "src/ns/a.py")


def test_a_possible_dependant_that_does_not_parse_is_unread():
    project = {"core.py": PAIR, "old.py": "import core\nprint 'x'", "template.py": "{{ name }} = ("}
    assert radius(project, {"core.py": NEW_F}).unread == ("old.py",)


@pytest.mark.parametrize("package", ["jinja2", "rich"])
def test_removing_any_module_of_a_real_package_reaches_what_grimp_says(package):
    folder = Path(importlib.util.find_spec(package).origin).parent
    names = [path.relative_to(folder.parent).as_posix() for path in folder.rglob("*.py")]
    paths = {name.removesuffix(".py").removesuffix("/__init__").replace("/", "."): name for name in names}
    graph = grimp.build_graph(package, cache_dir=None)
    agreed = further = 0
    for module in graph.modules:
        change = FileChange(paths[module], (folder.parent / paths[module]).read_bytes(), None)
        found = survey(folder.parent, names, [change], SETTINGS, Event())
        importers, downstream = (
            {paths[each] for each in modules if each != module and not is_test(paths[each])}
            for modules in (
                graph.find_modules_that_directly_import(module),
                graph.find_downstream_modules(module),
            )
        )
        assert importers <= set(found.direct), module
        assert set(found.transitive) == downstream, module
        agreed += len(importers)
        further += len(found.direct) - len(importers)
    # grimp does not follow re-exports, so a few of its indirect importers are direct here.
    assert agreed > 80 and further < agreed / 10
