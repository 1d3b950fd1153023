"""Decides which packages' checks a task in a monorepo is held to."""

from collections.abc import Collection, Sequence

from orchestrator.model.task import CheckSpec
from orchestrator.system.files import is_under


def for_folder(checks: Sequence[CheckSpec], folder: str) -> tuple[CheckSpec, ...]:
    """The checks of a task about `folder`, with those of other packages marked. The top is in them all."""

    def is_own(check: CheckSpec) -> bool:
        return is_under(folder, check.package) or any(is_under(each, [folder]) for each in check.package)

    is_in_a_package = bool(folder) and any(map(is_own, checks))

    def always_holds(check: CheckSpec) -> bool:
        if check.only_if_touched:
            return is_under(folder, check.package)
        return is_own(check) or not is_in_a_package

    return tuple(
        check.model_copy(update={"if_touched": True}) if check.package and not always_holds(check) else check
        for check in checks
    )


def touches(check: CheckSpec, paths: Collection[str]) -> bool:
    return any(is_under(path, check.package) for path in paths)


def touches_shared(checks: Sequence[CheckSpec], paths: Collection[str]) -> bool:
    """Whether some path lies in no package, as a lock file at the top does. Any package may depend on it."""
    packages = {folder for check in checks for folder in check.package}
    return not all(is_under(path, packages) for path in paths)
