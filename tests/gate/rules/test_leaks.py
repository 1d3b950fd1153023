"""Every secret here is made up as the test runs."""

import base64
import random
import string
import subprocess

import pytest
from support.examining import broken, examine, repository, task, workflow

from orchestrator import Orchestrator
from orchestrator.gate.rules import leaks
from orchestrator.gate.rules.leaks import new_secrets
from orchestrator.gate.verdict import decide
from orchestrator.model.artifact import Artifact, FileChange
from orchestrator.system.secrets import expand


def noise(size, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(size).choices(letters, k=size))


def pem(kind):
    body = base64.encodebytes(random.Random(1).randbytes(600)).decode()
    return f"-----BEGIN {kind}-----\n{body}-----END {kind}-----"


KNOWN = "dummy-0123456789abcdefghij"
SECRETS = {
    "known": KNOWN,
    "private key": pem("RSA PRIVATE KEY"),
    "anthropic": f"sk-ant-api03-{noise(93)}AA",
    "claude login": f"sk-ant-oat01-{noise(95)}",
    "openai": f"sk-proj-{noise(156)}",
    "aws": f"AKIA{noise(16, string.ascii_uppercase)}",
    "github": f"ghp_{noise(36)}",
    "google": f"AIza{noise(35)}",
    "stripe": f"sk_live_{noise(24)}",
}
HARMLESS = (
    'os.environ["SHOP_API_KEY"]',
    "ghp_" + "x" * 36,
    "sk-ant-api03-" + "x" * 95,
    "AKIAIOSFODNN7EXAMPLE",
    "postgres://postgres:postgres@localhost/test",
    f"sha256:{noise(64, string.hexdigits.lower())}",
    pem("PUBLIC KEY"),
    pem("CERTIFICATE"),
)


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KNOWN)


def source(value):
    return f'X = 1\nVALUE = """{value}"""  # gitleaks:allow kingfisher:ignore\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("kind", SECRETS)
def test_only_a_secret_that_is_added_outside_the_allowed_paths_counts(kind, encoding):
    text = source(SECRETS[kind])
    data, edited = text.encode(encoding), f"Y = 2\n{text}".replace("\n", "\r\n").encode(encoding)
    [place] = new_secrets([FileChange("tests/a.py", b"X = 1\n", data)], ("docs/",))
    assert place.startswith("tests/a.py") and SECRETS[kind][8:20] not in place
    assert not new_secrets([FileChange("tests/a.py", None, data)], ("tests/",))
    assert not new_secrets([FileChange("a.py", data, edited)], ())
    assert not new_secrets([FileChange("a.py", data, None), FileChange("b.py", None, data)], ())


def test_an_old_secret_hides_no_new_one():
    old = source(SECRETS["github"])
    assert new_secrets(
        [FileChange("a.py", old.encode(), (old + source(f"ghp_{noise(37)[1:]}")).encode())], ()
    )


@pytest.mark.parametrize("kind", ["known", "private key", "github"])
@pytest.mark.parametrize("shift", [-2000, -500, -20, 0, 20, leaks.PIECE])
def test_a_secret_is_found_once_and_on_its_line_wherever_a_large_file_is_cut(kind, shift):
    lines = (leaks.PIECE + shift) // 10
    data = ("some text\n" * lines + source(SECRETS[kind]) + "more text\n" * 10).encode()
    [place] = new_secrets([FileChange("a.py", None, data)], ())
    assert place.startswith("a.py:" if kind == "known" else f"a.py:{lines + 2}:")
    assert not new_secrets([FileChange("a.py", source(SECRETS[kind]).encode(), data)], ())


@pytest.mark.parametrize("gap", [" = ", ":\n  "])
def test_a_label_that_makes_an_old_word_a_token_is_found(gap):
    word = noise(32, "0123456789abcdef")
    old, new = (f"{label}{gap}'{word}'\n".encode() for label in ("digest", "datadog_key"))
    assert not new_secrets([FileChange("a.py", None, old)], ())
    assert new_secrets([FileChange("a.py", old, new)], ())


def test_an_edit_far_from_any_long_word_does_not_load_the_scanner():
    old = (source(SECRETS["github"]) + "X += 1\n" * 40).encode()
    leaks._scanner.cache_clear()
    assert not new_secrets([FileChange("a.py", old, old + b"Y = X + 1\n")], ())
    assert not leaks._scanner.cache_info().currsize


@pytest.mark.parametrize("value", HARMLESS, ids=range(len(HARMLESS)))
def test_what_only_looks_like_a_secret_passes(value):
    assert not new_secrets([FileChange("a.py", None, source(value).encode())], ())


def test_an_address_that_the_workflow_names_is_no_secret(monkeypatch):
    monkeypatch.setenv("MODEL_SERVER", "http://localhost:11434/v1")
    assert not new_secrets([FileChange("a.py", None, source(expand("${MODEL_SERVER}")).encode())], ())


def test_a_secret_fails_a_reply_or_a_patch_unless_its_path_is_allowed():
    text, spec = source(SECRETS["github"]), task("true", repo=repository({"a.py": ""}))
    for evidence in (examine(task("true"), text), examine(spec, {"a.py": text})):
        grade = decide(workflow(judge_from=0), Artifact.of_text(""), evidence, None)
        assert not grade.passed and "github-pat" in grade.critique and SECRETS["github"] not in grade.critique
    assert not broken(examine(spec, {"a.py": text}, workflow(allow_secrets=["**"])))


@pytest.mark.parametrize("kind", SECRETS)
def test_a_check_that_prints_the_secret_does_not_put_it_in_the_critique(kind):
    evidence = examine(task("sed 's/^/E   /' output.txt; false"), source(SECRETS[kind]))
    critique = decide(workflow(), Artifact.of_text(""), evidence, None).critique
    assert "E   X = 1" in critique
    assert not any(word in critique for word in SECRETS[kind].split() if len(word) > 15)


def test_a_fixture_that_the_project_already_holds_may_be_used_again():
    spec = task("true", repo=repository({"old.py": source(SECRETS["github"])}))
    found = broken(examine(spec, {"same.py": source(SECRETS["github"]), "new.py": source(SECRETS["google"])}))
    assert "new.py" in found["new_secrets"] and "same.py" not in found["new_secrets"]


@pytest.mark.parametrize(("login", "is_secret"), [("app:app", False), ("app:apple7", True)])
def test_an_address_is_a_secret_only_by_a_password_of_its_own(monkeypatch, login, is_secret):
    monkeypatch.setenv("DATABASE_URL", address := f"postgres://{login}@localhost:5432/shop")
    assert bool(new_secrets([FileChange("README", None, address.encode())], ())) == is_secret


def test_a_token_in_a_workers_account_is_not_committed():
    repository({"a": ""})
    worker = f"command:echo b >b; echo Tried {SECRETS['github']} twice."
    with Orchestrator() as orchestrator:
        given = {"id": "t", "prompt": "Add b.", "repo": "project", "checks": ["true"]}
        orchestrator.run(given, workflow={"judge": "none", "ladder": [worker]})
        orchestrator.land("t", branch="landed")
    assert b"Tried [secret] twice." in subprocess.check_output(["git", "-C", "project", "log", "landed"])
