"""Finds the linters, formatters and type checkers that a package uses, as commands that only read."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.commands.init.servers import CI_FILES
from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import Recipe, read_manifest, text_of

PRE_COMMIT = ".pre-commit-config.yaml"
SCRIPT_FILES = (PRE_COMMIT, "Makefile", "justfile", "tox.ini", "noxfile.py", "scripts/lint.sh")
SCRIPTS = re.compile(
    r"lint|types|type-?check|check([:-]types)?|(format|fmt|prettier|lint)[:-]check|check[:-]format"
)
"""The usual names of such scripts in a package.json."""
COMMENT = re.compile(r"(?m)^[ \t]*#.*")
WRITES = re.compile(r"--(write|fix|apply)\b|\s-w\b")
CALLS_ONE = re.compile(r"\b(?:npm|pnpm|yarn|bun)(?::| +(?:(?:run|run-script|--?[\w-]+) +)*)([\w:*.-]+)")
CALLS_MANY = re.compile(r"\b(?:run-[sp]|npm-run-all) ([^&|;]*)")
EXEC = {"npm": "npm exec --no --", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bun run"}


@dataclass(frozen=True)
class Linter:
    """A check of style or types. `requirement` installs its program, where `setup` does not."""

    name: str
    run: str
    requirement: str | None = None


@dataclass(frozen=True)
class _Signs:
    """What a package, and the top of its repository, show of the tools that they use."""

    files: Collection[str]
    scripts: str
    """The text of its CI workflows, hooks and scripts."""

    def has(self, *globs: str) -> bool:
        return any(matches(name, globs) for name in self.files)

    def runs(self, pattern: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){pattern}\b", self.scripts))


def find_linters(top: Path, names: Collection[str], folder: str, recipe: Recipe) -> Iterator[Linter]:
    beside = {posixpath.basename(name) for name in names if posixpath.dirname(name) in ("", folder)}
    scripts = [posixpath.join(each, name) for each in dict.fromkeys((folder, "")) for name in SCRIPT_FILES]
    scripts += sorted(name for name in names if matches(name, CI_FILES))
    signs = _Signs(beside, COMMENT.sub("", "\n".join(text_of(top / name) for name in scripts)))
    if recipe.installed == ".venv":
        yield from _python(top, top / folder, signs)
    elif recipe.installed == "node_modules":
        yield from _node(top / folder, recipe.name.lower(), signs)
    elif recipe.name == "Go":
        yield Linter("vet", "go vet ./...")
        yield Linter("gofmt", "! gofmt -l . | grep .")
        if signs.has(".golangci.*"):
            yield Linter("golangci-lint", "golangci-lint run")
    elif recipe.name == "Cargo":
        if signs.runs("(cargo fmt|rustfmt)") or signs.has("rustfmt.toml", ".rustfmt.toml"):
            yield Linter("rustfmt", "cargo fmt --all --check")
        if signs.runs("clippy") or signs.has("clippy.toml", ".clippy.toml"):
            yield Linter("clippy", "cargo clippy --workspace --all-targets -- -D warnings")
    elif recipe.name in ("Bundler", "Ruby"):
        for tool, settings in (("rubocop", ".rubocop.yml"), ("standardrb", ".standard.yml")):
            if signs.has(settings):
                yield Linter(tool, f"bundle exec {tool}" if recipe.name == "Bundler" else tool)


def _python(top: Path, path: Path, signs: _Signs) -> Iterator[Linter]:
    tools = read_manifest(top / "pyproject.toml").get("tool", {})
    tools |= read_manifest(path / "pyproject.toml").get("tool", {})
    sections = text_of(path / "setup.cfg") + text_of(path / "tox.ini")

    def uses(tool: str, *files: str) -> bool:
        return tool in tools or f"[{tool}]" in sections or signs.has(*files) or signs.runs(f"id: {tool}")

    def linter(name: str, run: str) -> Linter:
        """It gets the version that pre-commit has, since another may disagree with the code."""
        tool = run.split()[0]
        pin = re.search(rf"repo: \S*\b{tool}\b\S*\s+rev: ['\"]?v?(\d[\d.]*)['\"]?\s", signs.scripts)
        return Linter(name, run, f"{tool}=={pin[1]}" if pin else tool)

    def targets(command: str) -> str:
        """The paths that the project's own scripts give it, or else its sources."""
        lines = re.findall(rf"\b{command} ([\w./=, -]+)", signs.scripts + text_of(path / "pyproject.toml"))
        for words in map(str.split, lines):
            if named := [word for word in words if word[0] != "/" and (path / word).exists()]:
                return " ".join(named)
        return "src" if (path / "src").is_dir() else "."

    formats = signs.runs("ruff[ -]format") or "format" in tools.get("ruff", {})
    mypy = "mypy" if "files" in tools.get("mypy", {}) else f"mypy {targets('mypy')}"
    candidates = (
        (
            "ruff",
            "ruff check --no-fix .",
            uses("ruff", "ruff.toml", ".ruff.toml") or signs.runs("ruff.check"),
        ),
        ("ruff-format", "ruff format --check .", formats),
        ("black", "black --check .", uses("black") or signs.runs("black --check")),
        ("isort", "isort --check --skip .venv .", uses("isort", ".isort.cfg") or signs.runs("isort --check")),
        ("flake8", "flake8 --extend-exclude .venv", uses("flake8", ".flake8") or signs.runs("flake8")),
        ("mypy", mypy, uses("mypy", "mypy.ini", ".mypy.ini") or signs.runs("mypy")),
        ("ty", f"ty check {targets('ty check')}", uses("ty", "ty.toml")),
        ("pyright", "pyright", signs.runs("pyright")),
        ("pylint", f"pylint --recursive y {targets('pylint')}", signs.runs("pylint")),
    )
    return (linter(name, run) for name, run, is_used in candidates if is_used)


def _node(path: Path, manager: str, signs: _Signs) -> Iterator[Linter]:
    """The package's own scripts come first. If one also writes or tests, its tools are called directly."""
    package = read_manifest(path / "package.json")
    every = {name: str(line) for name, line in package.get("scripts", {}).items()}
    reached = {name: _all_that_runs(name, every) for name in every if SCRIPTS.fullmatch(name)}
    lines = {name: "\n".join(run.values()) for name, run in reached.items() if "test" not in run}
    scripts = {name: line for name, line in lines.items() if not WRITES.search(line)}
    yield from (Linter(name.replace(":", "-"), f"{manager} run {name}") for name in scripts)
    direct = {
        "biome check .": signs.has("biome.json*"),
        "eslint .": signs.has("eslint.config.*", ".eslintrc*") or "eslintConfig" in package,
        "prettier --check .": signs.has(".prettierrc*", "prettier.config.*") or "prettier" in package,
        "tsc --noEmit": (path / "tsconfig.json").is_file(),
    }
    for run, is_used in direct.items():
        tool = run.split()[0]
        if is_used and not any(tool in line for line in scripts.values()):
            yield Linter(tool, f"{EXEC[manager]} {run}")


def _all_that_runs(name: str, scripts: Mapping[str, str]) -> dict[str, str]:
    """A script, those that run before and after it, and those that any of them calls."""
    reached = [name]
    for each in reached:
        many = " ".join(CALLS_MANY.findall(scripts[each]))
        called = [f"pre{each}", f"post{each}", *CALLS_ONE.findall(scripts[each])]
        called += re.findall(r"[\w:*.-]+", many)
        reached += [new for new in scripts if new not in reached and any(fnmatchcase(new, c) for c in called)]
    return {each: scripts[each] for each in reached}
