"""Expands `${VAR}` references, masks secrets in text, and removes credentials from a check's environment."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.model.errors import SetupError

SHORTEST_SECRET = 6
"""Masking a shorter value would garble more than it hides."""
SHORTEST_IN_WORK = 16
"""In work, a shorter value may well be an ordinary word, and masking it would change the code."""

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_CREDENTIAL = re.compile(
    r"(?P<certain>(API_?KEY|_TOKEN|SECRET|SECRET_\w*KEY|PASSWORD)$)"
    r"|(?:^|(?<=_))(KEYS?|PASS|PWD(?<!^PWD)|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|JWT|WEBHOOK|HEADERS)(?=_|$)"
    r"|TOKEN(?=_|$)|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|CONNECTION_STRING",
    re.IGNORECASE,
)
"""Names of variables that may hold a credential. With a `certain` ending, any value is one."""
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_WITHHELD = re.compile(
    r"(ANTHROPIC|OPENAI|CLAUDE|CODEX|AWS|AZURE|TEMPORAL)_|ORCHESTRATOR_STORE|(\w*_)?DATABASE_URL|KUBECONFIG"
    r"|\w*ASKPASS|GIT_(?!AUTHOR_|COMMITTER_|CONFIG_NOSYSTEM|SSL_|EXEC_PATH)"
)
"""No secrets in themselves, but they lead to an account, a database or the user's own repository."""

_named: set[str] = set()
_seen: object = None
_known: list[tuple[str, str]] = []


def expand(text: str) -> str:
    """Replace each `${VAR}` with its value, which is a secret from then on."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise SetupError(f"the variable {match[1]} is not set. Export it, then resume.")
        remember([match[1]])
        return os.environ[match[1]]

    return REFERENCE.sub(value, text)


def remember(names: Iterable[str]) -> None:
    """Mask the values of these variables from now on."""
    global _seen
    if new := set(names) - _named:
        _named.update(new)
        _seen = None


def mask(text: str, *, work: bool = False) -> str:
    """Replace each known secret with `${NAME}`. In `work`, only the long ones."""
    for value, reference in _secrets():
        if work and len(value) < SHORTEST_IN_WORK:
            break
        text = text.replace(value, reference)
    return text


def clean_environment(passed: Iterable[str] = ()) -> dict[str, str]:
    """This process's variables without its credentials, except for those named in `passed`."""
    wanted = set(passed)
    remember(wanted)
    return {
        name: value
        for name, value in os.environ.items()
        if name in wanted or not (_is_credential(name, value) or _WITHHELD.match(name))
    }


def is_literal_secret(name: str, value: str) -> bool:
    """Whether `value` spells out a credential. A short word, as in `SORT_KEY: name`, or a path does not."""
    if not value or REFERENCE.search(value):
        return False
    if any(found["certain"] for found in _CREDENTIAL.finditer(name)):
        return True
    return _is_credential(name, value) and len(value) >= SHORTEST_IN_WORK and not _is_path(value)


def _is_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL.search(name) or _URL_PASSWORD.search(value))


def _secrets() -> list[tuple[str, str]]:
    """Each secret value with its `${NAME}`, longest first, since one may hold another."""
    global _seen, _known
    # Comparing the undecoded table takes a microsecond; reading os.environ takes a hundred.
    current = getattr(os.environ, "_data", os.environ)
    if current != _seen:
        seen, found = dict(current), {}
        for name, value in dict(os.environ).items():
            if (name in _named or _is_credential(name, value)) and not _is_path(value):
                for secret in (value.strip(), *_URL_PASSWORD.findall(value)):
                    if len(secret) >= SHORTEST_SECRET:
                        found[secret] = f"${{{name}}}"
        _known, _seen = sorted(found.items(), key=lambda item: -len(item[0])), seen
    return _known


def _is_path(value: str) -> bool:
    return Path(value).is_absolute() and os.path.lexists(value)
