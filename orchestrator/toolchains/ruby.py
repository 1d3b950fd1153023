"""Ruby. It loads `hooks/ruby/orchestrator_hook.rb` as it starts, which listens to RSpec and Minitest."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.toolchains.globs import matches
from orchestrator.toolchains.toolchain import HOOKS, Caches, Read, Recipe, Toolchain, text_of

SETUP = "bundle check || bundle install"
"""The first command asks no server where the user has every gem."""
MINITEST_FILES = ("test_*.rb", "*_test.rb", "spec_*.rb", "*_spec.rb")
LOAD_TESTS = "ruby -Ilib -Itest -e 'Dir[\"test/**/{test_*,*_test,spec_*,*_spec}.rb\"].each { load _1 }'"


class Ruby(Toolchain):
    sources = ("*.rb", "*.rake")
    tests = (
        *("test/", "/spec/fixtures/", "/spec/support/", "/spec/factories/"),
        *("*_spec.rb", "*_test.rb", "test_*.rb", "test.rb", "tests.rb"),
    )
    fixtures = (
        "spec_helper.rb",
        "rails_helper.rb",
        "test_helper.rb",
        "test/helper.rb",
        "minitest/*_plugin.rb",
    )
    settings = (".rspec", ".rspec-local", "Rakefile", "rakelib/", ".bundle/config")
    lint_settings = (".rubocop*.yml", ".standard*.yml", ".reek.yml", ".simplecov")
    manifests = ("Gemfile", "gems.rb", "*.gemspec", ".ruby-version")
    builds = ("Rakefile",)
    locks = ("Gemfile.lock", "gems.locked")
    litter = (".rspec_status", ".byebug_history")
    quiet = (".bundle", ".yardoc")

    interpreters = ("ruby", "rspec")
    linters = ("rubocop", "standardrb", "reek")
    installs = ("bundle check *", "bundle config *", "bundle install *", "gem install *")
    downloaders = ("bundle", "gem")
    omitters = ("rspec", "minitest")
    parsers = {".rb": "ruby -c"}

    # After code, the comment holds for its line. Alone, it holds until it is lifted.
    silencing = rb"(?<=\S) +#\s*(rubocop|standard)\s*:\s*(disable|todo).*"
    silencing_all = rb"#\s*((rubocop|standard)\s*:\s*(disable|todo)|:nocov:).*"
    skipping = rb"Minitest::Skip|SkipDeclaredInExample"

    works_beside_junit = True

    def detect(self, top: Path, names: Collection[str]) -> Recipe | None:
        if not (test := _test_command(top, names)):
            return None
        if "Gemfile" in names or "gems.rb" in names:
            return Recipe("Bundler", (SETUP,), test if test.startswith("bin/") else f"bundle exec {test}")
        return Recipe("Ruby", (), test)

    def cache_variables(self, caches: Caches) -> dict[str, str]:
        if not any(program in caches.online for program in self.downloaders):
            return {}
        # The user's gems are still read. The empty last entry stands for Ruby's own folders.
        theirs = filter(None, map(caches.variables.get, ("GEM_HOME", "GEM_PATH")))
        return {
            "GEM_HOME": str(caches.folder / "gems"),
            "GEM_PATH": os.pathsep.join([str(caches.folder / "gems"), *theirs, ""]),
            "GEM_SPEC_CACHE": str(caches.folder / "gem-specs"),
            "BUNDLE_USER_CACHE": str(caches.folder / "bundler"),
        }

    def attach(self, variables: Mapping[str, str], workspace: Path) -> dict[str, str]:
        return {  # RUBYOPT cannot hold a path with a space.
            "RUBYLIB": os.pathsep.join(filter(None, (variables.get("RUBYLIB"), str(HOOKS / "ruby")))),
            "RUBYOPT": f"{variables.get('RUBYOPT', '')} -rorchestrator_hook",
        }

    def dependency_trials(
        self, said: str, runners: Collection[str], names: Collection[str], read: Read
    ) -> dict[str, str]:
        is_used = "Gemfile" in names and "bundler" in said.lower()
        return {"the gems of Gemfile": "bundle check --dry-run"} if is_used else {}


def _test_command(top: Path, names: Collection[str]) -> str | None:
    if any(name.startswith("spec/") and name.endswith("_spec.rb") for name in names):
        declared = (
            name for name in names if name in ("Gemfile", "Gemfile.lock") or name.endswith(".gemspec")
        )
        said = "".join(text_of(top / name) for name in declared)
        if ".rspec" in names or "rspec" in said or "minitest" not in said:
            return "rspec"
    elif not any(name.startswith("test/") and matches(name, MINITEST_FILES) for name in names):
        return None
    if "bin/rails" in names:
        return "bin/rails test"
    return "rake test" if "Rakefile" in names else LOAD_TESTS
