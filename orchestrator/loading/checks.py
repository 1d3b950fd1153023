"""Turns written checks into records, each with its files and a name of its own."""

import re
from collections.abc import Sequence
from functools import lru_cache

from orchestrator.loading.forms import Check, resolve_services
from orchestrator.loading.problems import Place, quote
from orchestrator.loading.reader import Reader
from orchestrator.loading.rubrics import check_probe
from orchestrator.model.task import CheckSpec

NAME_LIMIT = 30
_PRELUDE = re.compile(r"(\s*(cd\s+\S+\s*&&|\w+=\S*|env\s|!|\(|timeout\s+\S+))*")
_LAUNCHER = re.compile(r"python[\d.]*|node|(ba|z)?sh|npx|uvx?|poetry|pdm|bundle|run|exec|-m")
_SUBCOMMANDS = frozenset(
    {"npm", "pnpm", "yarn", "bun", "make", "cargo", "go", "mvn", "gradle", "dotnet", "git"}
)


def resolve_checks(
    checks: Sequence[Check], place: Place, reader: Reader, earlier: tuple[CheckSpec, ...]
) -> tuple[CheckSpec, ...]:
    """Resolve `checks`, give each a unique name, and append them to `earlier`."""
    specs = list(earlier)
    taken = {spec.name for spec in earlier}
    reserved = {check.name for check in checks}
    for index, check in enumerate(checks):
        name = check.name or _default_name(check.run)
        if check.name in taken:
            reader.problems.add(place.at(index, "name"), f"another check is named {quote(name)}. Rename one")
        first, number = name, 1
        while check.name is None and (name in taken or name in reserved):
            number += 1
            name = f"{first}-{number}"
        taken.add(name)
        if check.only_if_touched and not check.package:
            reader.problems.add(place.at(index, "only_if_touched"), "the check has no `package`. Name one")
        keys = check.given()
        keys["files"] = reader.files(check.files, place.at(index, "files")) if check.files else {}
        if "services" in keys:
            keys["services"] = resolve_services(check.services)
        if check.hidden:
            keys["sources"] = reader.sources(check.files, place.at(index, "files"))
        if check.probe is not None:
            check_probe(check.probe, place.at(index, "probe"), reader)
        specs.append(CheckSpec.model_validate(keys | {"name": name}))
    return tuple(specs)


@lru_cache(maxsize=256)
def _default_name(command: str) -> str:
    """Name a check by its command: `pytest` for `python -m pytest -q`, `npm-test` for `npm run test`.

    The name is part of a stored task's hash, so it must stay the same for every line, however it is quoted.
    """
    words = [
        word.strip("'\";").rpartition("/")[2] for word in _PRELUDE.sub("", command, 1).split(None, 6)[:6]
    ]
    telling = [word for word in words if not _LAUNCHER.fullmatch(word)]
    if not telling or telling[0].startswith("-"):
        telling = words[:1]
    has_subcommand = len(telling) > 1 and telling[0] in _SUBCOMMANDS and telling[1][:1].isalpha()
    name = re.sub(r"[^\w.-]", "", "-".join(telling[: 2 if has_subcommand else 1]))
    return name[:NAME_LIMIT] or "check"
