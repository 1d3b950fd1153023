"""`node --test`: a shim adds the reporter `hooks/node_reporter.cjs`."""

from orchestrator.gate.checks.runners.runner import Runner, shim


def scripts(*stems: str) -> tuple[str, ...]:
    """Globs for JavaScript and TypeScript files with these names."""
    return tuple(f"{stem}.{end}" for stem in stems for end in ("[jt]s", "[cm][jt]s", "[jt]sx"))


class NodeTest(Runner):
    name = "node"
    tests = ("test/", "*.snapshot", *scripts("test", "tests", "test[_-]*", "*[._-]test"))
    settings = ("package.json", ".npmrc", ".yarnrc", ".yarnrc.yml", "node.config.json", ".c8rc*", ".nycrc*")
    shell = (shim("node"), r'export NODE_OPTIONS="$NODE_OPTIONS -r \"$ORCHESTRATOR_HOOKS/preload.cjs\""')
