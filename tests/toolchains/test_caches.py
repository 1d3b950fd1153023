"""Installers write only to the workspace and its caches, and still find what the user has."""

import zipfile
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import pytest
from support.repos import check, make_repo, repo_task, write

from orchestrator.model.task import TaskSpec
from orchestrator.workspace import tool_caches


def variables(setup, files=None, **given):
    write(Path("work"), files or {})
    task = TaskSpec(id="t", prompt="p", setup=(setup,))
    return tool_caches.variables(Path("/caches"), task, {"PATH": "/bin", **given}, Path("work"))


@pytest.mark.parametrize(
    "name", ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"]
)
def test_no_installer_learns_of_the_users_active_environment(name, monkeypatch):
    monkeypatch.setenv(name, "/theirs")
    assert check(TaskSpec(id="t", prompt="p"), f"echo ${{{name}-unset}}").stdout == "unset\n"


@pytest.mark.parametrize("path", [".npmrc", "web/.npmrc", ".yarnrc.yml"])
def test_a_token_that_settings_name_has_a_stand_in_unless_it_is_passed(path, monkeypatch):
    for name in ("NPM_TOKEN", "OWN_TOKEN", "OTHER_TOKEN"):
        monkeypatch.setenv(name, "a-real-token")
    found = variables("true", {path: "${NPM_TOKEN} ${OWN_TOKEN} ${UNSET_TOKEN}"}, OWN_TOKEN="passed")
    tokens = {name: value for name, value in found.items() if name.endswith("_TOKEN")}
    assert tokens == {"NPM_TOKEN": "withheld", "OWN_TOKEN": "passed"}


@pytest.mark.parametrize(
    ("setup", "name"),
    [
        ("uv sync", "UV_PYTHON_INSTALL_DIR"),
        ("yarn install", "COREPACK_HOME"),
        ("pnpm install", "PNPM_HOME"),
        ("bundle install", "GEM_HOME"),
    ],
)
def test_a_tools_downloads_move_only_if_the_task_can_fetch_them(setup, name):
    files = {"package.json": '{"packageManager": "pnpm@10.0.0"}'}
    assert variables(setup, files)[name].startswith("/caches/")
    assert name not in variables("true", files)


def test_the_users_pythons_and_gems_are_still_found():
    (python := Path.home() / ".local/share/uv/python/cpython-3.9.6/bin").mkdir(parents=True)
    assert variables("uv sync")["PATH"] == f"/bin:{python}"
    assert variables("bundle install", GEM_HOME="/theirs")["GEM_PATH"] == "/caches/gems:/theirs:"


@pytest.mark.toolchains
def test_a_private_go_module_comes_from_the_users_cache(monkeypatch):
    module, manifest = "corp.invalid/Team/lib", "module corp.invalid/Team/lib\n"
    folder = Path.home() / "go/pkg/mod/cache/download/corp.invalid/!team/lib/@v"
    write(folder, {"v1.0.0.mod": manifest, "v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(folder / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{module}@v1.0.0/go.mod", manifest)
    monkeypatch.setenv("GOPRIVATE", "corp.invalid")
    monkeypatch.setenv("GOPROXY", "off")
    monkeypatch.setenv("GOVCS", "*:off")
    sums = f"{module} v1.0.0 {go_hash(f'{module}@v1.0.0/go.mod', manifest)}\n"
    sums += f"{module} v1.0.0/go.mod {go_hash('go.mod', manifest)}\n"
    (folder / "v1.0.0.ziphash").write_text(sums.split()[2])
    files = {"go.mod": f"module shop\ngo 1.21\nrequire {module} v1.0.0\n", "go.sum": sums}
    task = repo_task(make_repo(Path("shop"), files), setup=["go version"])
    done = check(task, "go mod download && ls $GOMODCACHE/corp.invalid/*/*")
    assert (done.code, done.stdout) == (0, "go.mod\n")


def go_hash(name, text):
    """What `go.sum` holds for a module of one file."""
    listing = f"{sha256(text.encode()).hexdigest()}  {name}\n"
    return "h1:" + b64encode(sha256(listing.encode()).digest()).decode()
