"""Turns a model server's HTTP error into a reply, which says whether to try again, and when."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus

from orchestrator.agents.backend import outage, setup_fault, tail
from orchestrator.model.agent import Reply

SPENT = re.compile(r"spend.limit|insufficient.quota|credit balance|usage limit|hit your .{0,20}limit", re.I)
THROTTLED = re.compile(r"rate.limit|throttl|too many (requests|tokens)", re.I)
RESET_DATE = re.compile(r"(\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")
LONGEST_RESET = 366 * 86_400
TOO_LONG = re.compile(r"(prompt|input) is too long|context.(length|size|window|limit)", re.I)
BAD_MODEL = re.compile(r"(invalid|unknown|unsupported) model|model.{0,60}(invalid|not.found|not exist)", re.I)
NO_IMAGES = re.compile(r"image.{0,20} not supported|not support (image|vision)", re.I)
RETENTION = re.compile(r"retention", re.I)
PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
"""An error inside a stream comes with status 200, so its type must stand in."""


def from_status(use: str, status: int | None, said: str, login: str, headers: Mapping[str, str]) -> Reply:
    """The reply for an HTTP error. `status` is None in mid-stream; `login` is the fix for bad credentials."""
    what = f"{use} answered {status or 'with an error'}: {tail(said).rstrip('.')}."
    wait = _retry_after(headers, said)
    if SPENT.search(said) and wait is not None:
        return outage(what, shared=True, retry_after=max(wait, 1))
    if status == HTTPStatus.PAYMENT_REQUIRED or SPENT.search(said):
        return setup_fault(f"{what} Raise the account's limit or add credit, or wait for the limit to reset.")
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or (status not in PASSING and TOO_LONG.search(said)):
        fix = "Shorten the task, lower the agent's `max_tokens`, or use a model with a larger context."
        return Reply(stop="too_large", detail=f"{what} {fix}", cost_usd=0)
    if NO_IMAGES.search(said):  # llama.cpp gives this as a 500
        return setup_fault(f"{what} Name a model that sees images.", remedy="reload", shared=False)
    passing = status is None or status in PASSING or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    if {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        limited = status == HTTPStatus.TOO_MANY_REQUESTS or bool(status is None and THROTTLED.search(said))
        return outage(what, transient=True, retry_after=wait, rate_limited=limited)
    if passing:
        return outage(f"{what} Try again later.")
    if RETENTION.search(said):
        return setup_fault(f"{what} Turn on data retention for the organisation, or name another model.")
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return setup_fault(f"{what} {login}")
    if status == HTTPStatus.NOT_FOUND or BAD_MODEL.search(said):
        return setup_fault(f"{what} Correct the model's name or `base_url`.", remedy="reload")
    return setup_fault(f"{what} Correct the agent's settings.", remedy="reload", shared=False)


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    """The seconds until the server will answer again, by its headers or by a date in its message."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) / per_second
        except (KeyError, ValueError):
            continue
        if 0 <= seconds < LONGEST_RESET:
            return seconds
    with suppress(ValueError):
        if date := RESET_DATE.search(said):
            return max(datetime.fromisoformat(f"{date[1]}T{date[2]}Z").timestamp() - time.time(), 0)
    return None
