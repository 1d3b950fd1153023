"""Expands `${VAR}` references, masks secrets in text, and removes credentials from a check's environment."""

import os
import posix
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from orchestrator.model.errors import SetupError

SHORTEST_SECRET = 6
"""Masking a shorter value would garble more than it hides."""
SHORTEST_IN_WORK = 16
"""In work, a shorter value may well be an ordinary word, such as the password `postgres`."""

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_CERTAIN = re.compile(r"(API_?KEY|_TOKEN|SECRET|SECRET_\w*KEY|PASSWORD)$", re.IGNORECASE)
"""Names of variables whose value is a secret."""
_POSSIBLE = re.compile(
    r"(?:^|(?<=_))(KEYS?|PASS|PWD(?<!^PWD)|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|JWT|WEBHOOK|HEADERS)(?=_|$)"
    r"|TOKEN(?=_|$)|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|CONNECTION_STRING",
    re.IGNORECASE,
)
"""Names of variables that may hold a credential. They are kept from checks, and not masked."""
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_STOCK_LOGIN = re.compile(r"://([^/\s:@]+):\1@")
"""A password that is the user's name, as in `postgres:postgres@`, keeps nobody out."""
_WITHHELD = re.compile(
    r"(ANTHROPIC|OPENAI|CLAUDE|CODEX|AWS|AZURE|TEMPORAL)_|ORCHESTRATOR_STORE|(\w*_)?DATABASE_URL|KUBECONFIG"
    r"|\w*ASKPASS|GIT_(?!AUTHOR_|COMMITTER_|CONFIG_NOSYSTEM|SSL_|EXEC_PATH)"
)
"""No secrets in themselves, but they lead to an account, a database or the user's own repository."""

_declared: set[str] = set()
"""The variables that the user has named, in a `${VAR}` or for a check."""


def expand(text: str) -> str:
    """Replace each `${VAR}` with its value, which is a secret from then on."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise SetupError(f"the variable {match[1]} is not set. Export it, then resume.")
        _declared.add(match[1])
        return os.environ[match[1]]

    return REFERENCE.sub(value, text)


def mask(text: str, *, work: bool = False) -> str:
    """Put `${NAME}` for each known secret in a text to store or show. Of `work`, only the long ones."""
    if not text:
        return text
    for value, name in _known():
        if not work or len(value) >= SHORTEST_IN_WORK:
            text = text.replace(value, f"${{{name}}}")
    return text


def secrets_in(text: str) -> list[str]:
    """The names of the credentials that `text` holds, apart from those too short to tell from a word.

    A variable that is masked only because the user has named it, such as a server's address, is none.
    """
    held = {name for value, name in _known() if len(value) >= SHORTEST_IN_WORK and value in text}
    values = {name: _STOCK_LOGIN.sub("://", os.getenv(name, "")) for name in held}
    return sorted(name for name in held if _CERTAIN.search(name) or _is_credential(name, values[name]))


def clean_environment(passed: Iterable[str] = ()) -> dict[str, str]:
    """This process's variables without its credentials, except for those named in `passed`."""
    wanted = set(passed)
    _declared.update(wanted)
    return {
        name: value
        for name, value in os.environ.items()
        if name in wanted or not (_is_credential(name, value) or _WITHHELD.match(name))
    }


def is_literal_secret(name: str, value: str) -> bool:
    """Whether `value` spells out a credential. A short word, as in `SORT_KEY: name`, or a path does not."""
    if not value or REFERENCE.search(value):
        return False
    if _CERTAIN.search(name):
        return True
    return _is_credential(name, value) and len(value) >= SHORTEST_IN_WORK and not _is_path(value)


def _is_credential(name: str, value: str) -> bool:
    return bool(_POSSIBLE.search(name) or _URL_PASSWORD.search(value))


def _known() -> list[tuple[str, str]]:
    # `os.environ` keeps its variables in this dictionary, which is ten times quicker to list.
    return _secrets_for((*posix.environ, *posix.environ.values()), frozenset(_declared))


@lru_cache(maxsize=1)
def _secrets_for(_environment: tuple[bytes, ...], declared: frozenset[str]) -> list[tuple[str, str]]:
    """Each secret with its variable's name, longest first, since one may hold another."""
    found: dict[str, str] = {}
    for name, value in os.environ.items():
        passwords = _URL_PASSWORD.findall(value)
        if (name in declared or _CERTAIN.search(name) or passwords) and not _is_path(value):
            found |= {each: name for each in (value.strip(), *passwords) if len(each) >= SHORTEST_SECRET}
    return sorted(found.items(), key=lambda item: -len(item[0]))


def _is_path(value: str) -> bool:
    return Path(value).is_absolute() and os.path.lexists(value)
