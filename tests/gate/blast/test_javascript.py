import sys

import pytest
from support.blast import radius

from orchestrator.gate import blast

ES = "export function f() { return 1 }\nexport const g = () => 2;\n"
COMMON = "function f() { return 1 }\nconst g = () => 2;\nmodule.exports = { f, g };\n"
TYPED = """\
import { dep } from "dep";
const LIMIT = 1;
export function f(): number { return LIMIT }
export const g = () => dep, h = 5;
export interface Shape { side: number }
export type Alias = Shape[];
export default class Main { run() { return 1 } }
const inner = 7;
export { inner as outer };
"""
NAMES = ("f", "g", "h", "Shape", "Alias", "default", "outer")
USERS = {f"{name}.ts": f"import {{ {name} as x }} from './core'" for name in NAMES} | {
    "bare.ts": "import './core'"
}


@pytest.mark.parametrize(
    ("after", "affected"),
    [
        (TYPED + "import { more } from 'dep';\nexport function added() { return more }", ""),
        (TYPED.replace("const LIMIT = 1;", "// The limit.\nexport const LIMIT =\n  1").replace('"', "'"), ""),
        (TYPED + "export * from './more';", ""),
        (TYPED.replace("LIMIT = 1", "LIMIT = 2"), "f"),
        (TYPED.replace("export function f", "function f"), "f"),
        (TYPED.replace('"dep"', '"other"'), "g"),
        (TYPED.replace("side: number", "side: string"), "Shape Alias"),
        (TYPED.replace("return 1", "return 2"), "default"),
        (TYPED.replace("inner = 7", "inner = 8"), "outer"),
        (TYPED + "start();", " ".join([*NAMES, "bare"])),
        (TYPED + "import './polyfill';", " ".join([*NAMES, "bare"])),
        (None, " ".join([*NAMES, "bare"])),
    ],
)
def test_only_users_of_what_changed_are_affected(after, affected):
    found = radius({"core.ts": TYPED, **USERS}, {"core.ts": after})
    assert set(found.direct) == {f"{name}.ts" for name in affected.split()}


@pytest.mark.parametrize(
    ("core", "source"),
    [
        ("core.ts", ES),
        ("core.js", ES),
        ("core.js", COMMON),
        ("core.js", "exports.f = 1;\nmodule.exports.g = 2;"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        "import { NAME } from '../lib/core'",
        "import type { NAME as other } from '../lib/core.js'",
        "import * as core from '../lib/core'; const view = <p>{core.NAME()}</p>",
        "import { NAME } from '../lib'",
        "import { public_NAME } from '../lib/index'",
        "import { NAME } from '@/lib/core'",
        "export { NAME } from '../lib/core'",
        "const { NAME } = require('../lib/core')",
        "const core = require('../lib/core'); core.NAME()",
        "require('../lib/core').NAME()",
        "import core = require('../lib/core'); core.NAME()",
    ],
)
def test_each_way_to_import_is_followed(core, source, use):
    project = {
        f"src/lib/{core}": source,
        "src/lib/index.ts": "export * from './core'; export * from '.'; import { g } from './core';\n"
        "export { f as public_f } from './core'; export { g as public_g }",
        "src/app/uses_f.test.tsx": use.replace("NAME", "f"),
        **{f"src/app/uses_{name}.tsx": use.replace("NAME", name) for name in "fg"},
    }
    found = radius(project, {f"src/lib/{core}": source.replace("1", "3")})
    assert found.direct == found.transitive == ("src/app/uses_f.tsx", "src/lib/index.ts")


@pytest.mark.parametrize(
    "use",
    [
        "import('./core').then(run)",
        "const { f } = await import('./core')",
        "import * as core from './core'; run(core)",
        "import core from './core'; core.f()",
        "run(require('./core'))",
    ],
)
def test_a_module_used_as_a_whole_meets_any_change_but_no_addition(use):
    project = {"core.js": COMMON, "user.js": use}
    assert radius(project, {"core.js": COMMON.replace("1", "3")}).direct == ("user.js",)
    assert radius(project, {"core.js": COMMON.replace("g }", "g, h: 1 }")}).direct == ()


def test_dependants_of_dependants_are_transitive():
    project = {
        "core.js": ES,
        "a.js": "import { f } from './core'; export default () => f()",
        "b.js": "import a from './a'; export const b = a",
        "package.js": "import { f } from 'core' // import { f } from './core'",
    }
    assert radius(project, {"core.js": ES.replace("1", "3")}).transitive == ("a.js", "b.js")


def test_without_the_extra_the_files_are_unread(monkeypatch):
    monkeypatch.delattr(blast, "javascript", raising=False)
    monkeypatch.delitem(sys.modules, "orchestrator.gate.blast.javascript", raising=False)
    monkeypatch.setitem(sys.modules, "tree_sitter", None)
    found = radius({"core.js": ES}, {"core.js": ""})
    assert (found.level, found.unread) == (None, ("core.js",))
