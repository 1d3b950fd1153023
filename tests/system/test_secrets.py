import pytest

from orchestrator.model.errors import SetupError
from orchestrator.system.secrets import clean_environment, expand, mask, secrets_in

LONG = "dummy-0123456789abcdef"


@pytest.mark.parametrize(
    "name",
    ["ANTHROPIC_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"],
)
def test_a_credential_is_masked_and_withheld(monkeypatch, name):
    assert mask(LONG) == LONG
    monkeypatch.setenv(name, LONG)
    assert mask(f"<{LONG}>") == mask(f"<{LONG}>", work=True) == f"<${{{name}}}>"
    assert (secrets_in(f"<{LONG}>"), secrets_in(LONG[1:])) == ([name], [])
    assert name not in clean_environment()
    assert clean_environment([name])[name] == LONG


@pytest.mark.parametrize("name", ["MYSQL_PWD", "db_pass", "AUTH_URL", "CACHE_KEY_PREFIX"])
def test_what_only_sounds_like_a_credential_is_withheld_and_not_masked(monkeypatch, name):
    monkeypatch.setenv(name, LONG)
    assert (mask(LONG), secrets_in(LONG)) == (LONG, [])
    assert name not in clean_environment()


@pytest.mark.parametrize(
    "name", ["PWD", "KEYBOARD", "TOKENIZERS_PARALLELISM", "GIT_AUTHOR_NAME", "JAVA_HOME"]
)
def test_an_ordinary_variable_is_left_alone(monkeypatch, name):
    monkeypatch.setenv(name, LONG)
    assert (mask(LONG), clean_environment()[name]) == (LONG, LONG)


@pytest.mark.parametrize("name", ["GIT_DIR", "SSH_AUTH_SOCK", "DATABASE_URL", "ORCHESTRATOR_STORE"])
def test_what_leads_to_the_users_things_is_withheld(monkeypatch, name):
    monkeypatch.setenv(name, "anything")
    assert name not in clean_environment()


def test_a_password_in_a_url_is_a_secret_whatever_the_name(monkeypatch):
    monkeypatch.setenv("BROKER", "amqp://me:hunter22@db.invalid/x")
    assert mask("amqp://me:hunter22@db.invalid/x refused hunter22") == "${BROKER} refused ${BROKER}"
    assert "BROKER" not in clean_environment()


def test_a_short_password_is_not_looked_for_in_work(monkeypatch):
    monkeypatch.setenv("PASSWORD", "postgres")
    assert mask("import postgres", work=True) == "import postgres"
    assert not secrets_in("import postgres")
    assert mask("import postgres") == "import ${PASSWORD}"


def test_expanded_and_passed_values_become_secrets(monkeypatch):
    monkeypatch.setenv("EXPANDED_HERE", "first-value")
    monkeypatch.setenv("PASSED_HERE", "second-value")
    assert expand("a/${EXPANDED_HERE}/$b") == "a/first-value/$b"
    clean_environment(["PASSED_HERE"])
    assert mask("first-value second-value") == "${EXPANDED_HERE} ${PASSED_HERE}"


def test_an_unset_variable_pauses_and_is_named():
    with pytest.raises(SetupError, match="NOT_SET_HERE is not set"):
        expand("${NOT_SET_HERE}")


def test_a_secret_is_known_as_soon_as_it_is_set_or_changed(monkeypatch):
    for name, form in (("SHOP_TOKEN", "{}"), ("SHOP_URL", "db://me:{}@host")):
        monkeypatch.setenv(name, "")
        assert mask("first-value") == "first-value"
        for value in ("second-value", "third-value"):
            monkeypatch.setenv(name, form.format(value))
            assert mask(value) == f"${{{name}}}"
        monkeypatch.delenv(name)
