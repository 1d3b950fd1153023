"""The customs of ecosystems that have no file of their own, of shells, and of agents."""

from orchestrator.toolchains.toolchain import Toolchain


class Others(Toolchain):
    sources = tuple(f"*.{end}" for end in ("php", "cs", "swift", "sh", "sql", "md", "rst"))
    tests = (
        *("*.bats", "test_*.sh", "test.sh", "tests.sh", "*_test.exs", "*_test.dart"),
        *("run[_-]test*.sh", "runtests.*", "run[_-]tests.*"),
        *(f"*{stem}.{end}" for stem in ("Test", "Tests") for end in ("cs", "php", "swift")),
    )
    settings = ("phpunit.xml*",)
    lint_settings = (
        *(".shellcheckrc", ".editorconfig", "phpstan*.neon*"),
        *(".pre-commit-config.yaml", ".markdownlint*", ".yamllint*", ".codespellrc"),
    )
    manifests = ("composer.json", "*.csproj", "mix.exs", "Makefile")
    locks = ("*.lock",)
    caches = (".DS_Store",)
    litter = (
        *(".aider.chat.history.md", ".aider.input.history", ".aider.llm.history", ".aider.tags.cache.*"),
        *(".claude/*.local.json", ".claude/worktrees", ".opencode/bun.lock", ".crush", ".serena"),
        *(".specstory", ".playwright-mcp", "nohup.out", ".*.swp", ".git"),
    )
    quiet = ("*.log", ".cache", ".tmp")

    interpreters = ("sh", "bash", "dash", "zsh", "source", ".", "perl", "php")
    readers = (
        *("grep", "egrep", "fgrep", "rg", "jq", "yq", "xmllint"),
        *("wc", "head", "tail", "cat", "ls", "stat", "echo"),
    )
    linters = ("shellcheck", "yamllint", "markdownlint", "codespell")
    parsers = {".sh": "bash -n"}

    silencing = rb"(#\s*(shellcheck disable|yamllint disable-line)|//\s*@phpstan-ignore).*"
    silencing_all = rb"#\s*(yamllint disable\b|pragma warning disable).*"
