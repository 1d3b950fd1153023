"""The customs of ecosystems that have no file of their own, of shells, and of agents."""

from orchestrator.toolchains.toolchain import Toolchain


class Others(Toolchain):
    sources = tuple(
        f"*.{end}" for end in ("rb", "php", "cs", "swift", "c", "h", "cc", "[ch]pp", "sh", "sql", "md", "rst")
    )
    tests = (
        *("/spec/fixtures/", "*_spec.rb", "*.bats"),
        *("run[_-]test*.sh", "runtests.*", "run[_-]tests.*"),
        *(f"{stem}.{end}" for stem in ("test_*", "test", "tests") for end in ("sh", "rb", "c", "cpp")),
        *(f"*_test.{end}" for end in ("rb", "exs", "c", "cc", "cpp", "dart")),
        *(f"*{stem}.{end}" for stem in ("Test", "Tests") for end in ("cs", "php", "swift")),
    )
    fixtures = ("spec_helper.rb",)
    settings = (".rspec", "phpunit.xml*")
    lint_settings = (
        *(
            ".rubocop*.yml",
            ".clang-tidy",
            ".clang-format",
            ".shellcheckrc",
            ".editorconfig",
            "phpstan*.neon*",
        ),
        *(".pre-commit-config.yaml", ".markdownlint*", ".yamllint*", ".codespellrc"),
    )
    manifests = ("Gemfile", "*.gemspec", "composer.json", "*.csproj", "mix.exs", "Makefile")
    locks = ("*.lock",)
    caches = (".DS_Store",)
    litter = (
        *(".aider.chat.history.md", ".aider.input.history", ".aider.llm.history", ".aider.tags.cache.*"),
        *(".claude/*.local.json", ".claude/worktrees", ".opencode/bun.lock", ".crush", ".serena"),
        *(".specstory", ".playwright-mcp", "nohup.out", ".*.swp", ".git"),
    )
    quiet = ("*.log", ".cache", ".tmp")

    interpreters = ("sh", "bash", "dash", "zsh", "source", ".", "ruby", "perl", "php")
    readers = (
        *(
            "grep",
            "egrep",
            "fgrep",
            "rg",
            "jq",
            "yq",
            "xmllint",
            "wc",
            "head",
            "tail",
            "cat",
            "ls",
            "stat",
            "echo",
        ),
        *("cc", "gcc", "g++", "c++", "clang", "clang++"),
    )
    linters = ("shellcheck", "rubocop", "clang-tidy", "clang-format", "yamllint", "markdownlint", "codespell")
    parsers = {".sh": "bash -n"}

    silencing = rb"(#\s*(shellcheck disable|yamllint disable-line)|//\s*(NOLINT|@phpstan-ignore)).*"
    silencing_all = (
        rb"(#\s*(rubocop:(disable|todo)|yamllint disable\b|pragma warning disable)|//\s*NOLINTBEGIN).*"
    )
