"""How projects of Ruby, CMake and Bun are installed and tested."""

import pytest
from support.repos import write

from orchestrator.toolchains import detect
from orchestrator.toolchains.ruby import LOAD_TESTS, SETUP

SCRIPT = {"package.json": '{"scripts": {"test": "vitest"}}'}


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"Gemfile": "gem 'rspec'", "spec/a_spec.rb": ""}, [SETUP, "bundle exec rspec"]),
        (
            {"Gemfile": "gem 'minitest'", "spec/a_spec.rb": "", "Rakefile": ""},
            [SETUP, "bundle exec rake test"],
        ),
        ({"Gemfile": "", "test/spec_a.rb": "", "Rakefile": ""}, [SETUP, "bundle exec rake test"]),
        ({"Gemfile": "", "test/a/b_test.rb": "", "bin/rails": ""}, [SETUP, "bin/rails test"]),
        ({"test/test_a.rb": ""}, [LOAD_TESTS]),
        ({"Gemfile": "gem 'jekyll'", "Rakefile": ""}, []),
        (SCRIPT | {"bun.lock": ""}, ["bun install --frozen-lockfile", "bun run test"]),
        ({"package.json": '{"packageManager": "bun@1.2.0"}', "a.test.ts": ""}, ["bun install", "bun test"]),
        (SCRIPT | {"bunfig.toml": "", "package-lock.json": ""}, ["npm ci", "npm test"]),
        ({"CMakeLists.txt": "project(a)"}, []),
    ],
)
def test_the_commands_are_read_from_the_files(tmp_path, files, commands):
    write(tmp_path, files)
    assert [line for recipe in detect(tmp_path, files) for line in (*recipe.setup, recipe.test)] == commands


@pytest.mark.parametrize(("text", "network"), [("", False), ("FetchContent_Declare(gtest)", True)])
def test_a_cmake_check_has_the_network_only_if_the_build_downloads(tmp_path, text, network):
    write(tmp_path, files := {"CMakeLists.txt": "include(CTest)", "tests/CMakeLists.txt": text})
    [recipe] = detect(tmp_path, files)
    assert ("ctest" in recipe.test, recipe.network) == (True, network)
