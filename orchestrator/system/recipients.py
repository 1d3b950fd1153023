"""Sends a notice to a command, a URL, or a service that Apprise knows."""

import asyncio
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.model.errors import MissingExtra, SetupError
from orchestrator.system import process
from orchestrator.system.secrets import REFERENCE, expand, mask

if TYPE_CHECKING:
    from apprise import Apprise

TIMEOUT_SECONDS = 30
ERROR_LIMIT = 500
WEB = ("http://", "https://")
SCHEME = re.compile(r"[A-Za-z][\w+.-]*://")
MENTION = re.compile(r"(?<!\w)@(?=\S)")
"""In a chat, a model's `@everyone` would ring for everyone. A word joiner after the `@` stops that."""


@dataclass(frozen=True, slots=True)
class Notice:
    """One piece of news, in the form for each kind of recipient."""

    title: str
    """Ours alone, since not every service escapes a title."""
    message: str
    data: Mapping[str, Any]
    variables: Mapping[str, str]


def address(target: str) -> str | None:
    """The URL that `target` stands for, or None for a command. Raises SetupError for an unset variable."""
    if SCHEME.match(target) or (target.startswith("${") and " " not in target):
        url = expand(target).strip()
        return url if SCHEME.match(url) else None
    return None


def target_problem(target: str) -> str | None:
    """What is wrong with a service's URL as it is written. Variables are read only when it is used."""
    if not SCHEME.match(target) or target.lower().startswith(WEB) or REFERENCE.search(target):
        return None
    try:
        services = _services(target)
    except SetupError as error:
        return str(error).rstrip(".")
    if any(each.url(privacy=True) != each.url(privacy=False) for each in services):  # type: ignore[no-untyped-call]
        return "secrets are never stored. Put the URL in an environment variable, and write ${ITS_NAME} here"
    return None


def obstacle(target: str) -> str | None:
    """What would stop a notice from being sent now, as far as can be known without sending one."""
    try:
        url = address(target)
        if url and not url.lower().startswith(WEB):
            _services(url)
    except SetupError as error:
        return str(error)
    return None


async def send(notice: Notice, target: str, folder: Path) -> str | None:
    """Send a notice without its secrets. Gives what went wrong, if anything did."""
    try:
        url = address(target)
        if url is None:
            problem = await _run(target, folder, notice)
        else:
            problem = await asyncio.to_thread(_post if url.lower().startswith(WEB) else _apprise, url, notice)
    except (SetupError, OSError, ValueError) as error:
        problem = str(error)
    return problem and mask(problem)


def _masked(value: Any) -> Any:
    """Each text is masked by itself, since JSON would spell a secret in another way."""
    if isinstance(value, Mapping):
        return {key: _masked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(each) for each in value]
    return mask(value) if isinstance(value, str) else value


def _body(notice: Notice) -> bytes:
    return json.dumps(_masked({**notice.data, "message": notice.message})).encode()


async def _run(line: str, folder: Path, notice: Notice) -> str | None:
    env = {**os.environ, **notice.variables, "ORCHESTRATOR_MESSAGE": mask(notice.message)}
    done = await process.run(
        line, cwd=folder, env=env, timeout=TIMEOUT_SECONDS, stdin=_body(notice), merge_stderr=True
    )
    if done.timed_out:
        return f"it did not end in {TIMEOUT_SECONDS} s"
    return f"it exited with {done.code}: {mask(done.stdout)[-ERROR_LIMIT:].strip()}" if done.code else None


def _post(url: str, notice: Notice) -> str | None:
    import http.client
    import urllib.request

    class Unmoved(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *_: Any) -> None:
            """Refuse the redirect: following it would send a GET without the notice, and look delivered."""

    request = urllib.request.Request(url, _body(notice), {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(Unmoved).open(request, timeout=TIMEOUT_SECONDS).close()
    except http.client.HTTPException as error:
        return repr(error)
    return None


def _services(url: str) -> "Apprise":
    scheme = url.partition(":")[0]
    if find_spec("apprise") is None:
        raise SetupError(str(MissingExtra(f"{scheme}://", "notify")))
    import apprise

    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="orchestrator", http_redirects=False))
    if not services.add(url):  # Its own reason would quote parts of the URL, which no mask would know.
        raise SetupError(
            f"Apprise cannot use this {scheme}:// URL. `apprise --details` shows each one's form."
        )
    return services


def _apprise(url: str, notice: Notice) -> str | None:
    text = MENTION.sub("@\N{WORD JOINER}", mask(notice.message))
    result = _services(url).notify(text, notice.title, body_format="text", timeout=TIMEOUT_SECONDS)
    if result:
        return None
    said = mask(" ".join(entry.message for entry in result.logs()))
    return said[-ERROR_LIMIT:] or "the service did not take it"
