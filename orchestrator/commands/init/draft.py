"""What each package adds to `orchestrator.yaml`, and the text of that file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import yaml

from orchestrator.commands.init.linters import Linter
from orchestrator.commands.init.packages import Package

Keys = dict[str, Any]
"""A check, as a user writes it."""

NO_TESTS = "# repo_checks:   # every task with a `repo` must pass them\n#   - make test\n"
ENDLESS_LINE = 1_000_000


@dataclass(frozen=True)
class PackageKeys:
    """One package's keys."""

    test: Keys
    setup: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    """Those that its tests get."""
    works: bool = True
    """False if the trial saw none of its tests pass, or ran out of time."""
    linters: tuple[Keys, ...] = ()
    left_out: tuple[tuple[Keys, str], ...] = ()
    """The linters that were not seen to pass, each with the reason."""


def untried(package: Package, services: tuple[str, ...]) -> PackageKeys:
    link = (package.installed,) if package.installed and not package.setup else ()
    linters = tuple((linter_keys(package, each), "not tried") for each in package.linters)
    return PackageKeys(keys_of_tests(package, services), package.setup, link, services, left_out=linters)


def keys_of_tests(package: Package, services: Sequence[str]) -> Keys:
    recipe = package.recipe
    run = f"{package.migrate} && {recipe.test}" if package.migrate and "postgres" in services else recipe.test
    keys = _keys(package, recipe.name.lower() + "-tests", run)
    return keys | {"network": True} if recipe.network else keys


def linter_keys(package: Package, linter: Linter) -> Keys:
    return _keys(package, linter.name, linter.run)


def _keys(package: Package, name: str, run: str) -> Keys:
    if not package.folder:
        return {"run": run}
    return {"name": f"{package.folder}/{name}", "run": package.running(run), "package": package.folder}


def render(parts: Sequence[PackageKeys], other_services: Sequence[str]) -> str:
    """Tests that cannot run hold only work on their own package, unless no others can: then they hold all.

    Those at the top have no package, so they are commented out.
    """
    held = [each for each in parts if each.works] or parts
    installed = [each for each in parts if each in held or each.linters]
    services = [name for each in held for name in each.services]
    unserved: Keys = {"services": []} if services else {}
    checks = []
    for part in parts:
        test = part.test if part.services else part.test | unserved
        why = "it did not pass" + "".join(f"; needs `{each}`" for each in part.setup if part not in installed)
        if part in held:
            checks.append(_item(test))
        elif "package" in test:
            checks += [f"  # To mend ({' '.join(why.split())}):\n", _item(test | {"only_if_touched": True})]
        else:
            checks.append(_commented(test, why))
        checks += [_item(each | unserved) for each in part.linters]
        checks += [_commented(each | unserved, why) for each, why in part.left_out]
    blocks = [
        _block("setup", "runs in each workspace, with the network", (c for p in installed for c in p.setup)),
        _block("link", "copied from your checkout", (name for each in installed for name in each.link)),
        _block("services", "new and empty for each run of a check, and for each worker", services),
        *(
            f"# If tests need {name}, add to `services`: {{name: {name}, run: ...}}\n"
            for name in other_services
        ),
        "repo_checks:   # every task with a `repo` must pass them\n" if checks else NO_TESTS,
    ]
    return "".join([*blocks, *checks])


def _block(key: str, comment: str, items: Iterable[str]) -> str:
    lines = "".join(map(_item, dict.fromkeys(items)))
    return lines and f"{key}:   # {comment}\n{lines}"


def _item(value: str | Keys) -> str:
    short = value["run"] if isinstance(value, dict) and len(value) == 1 else value
    return indent(yaml.safe_dump([short], sort_keys=False, allow_unicode=True, width=ENDLESS_LINE), "  ")


def _commented(check: Keys, why: str) -> str:
    lines = (f"  # {line[2:]}" for line in _item(check).splitlines())
    return "\n".join([f"  # Left out ({' '.join(why.split())}):", *lines, ""])
