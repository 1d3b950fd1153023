"""Sends a handed-off task's failure log to the workflow's `on_handoff` command or URL."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

from orchestrator.model.errors import SetupError
from orchestrator.model.workflow import Notifier
from orchestrator.system import process
from orchestrator.system.secrets import expand, mask

TIMEOUT_SECONDS = 30
ERROR_LIMIT = 500


async def notify(notifier: Notifier, log: dict[str, Any], root: Path) -> str | None:
    """Send a failure log. Gives what went wrong, if anything did."""
    handoff_id = f"{log['run']}/{log['id']}#{log['handoff']}"
    body = json.dumps({"handoff_id": handoff_id, **log}).encode()
    try:
        if notifier.target.startswith(("http://", "https://", "${")) and " " not in notifier.target:
            target = expand(notifier.target)
            if target.startswith(("http://", "https://")):
                return await asyncio.to_thread(_post, target, body)
        env = {**os.environ, "ORCHESTRATOR_TASK": log["id"], "ORCHESTRATOR_HANDOFF": handoff_id}
        done = await process.run(
            notifier.target,
            cwd=root / notifier.dir if (root / notifier.dir).is_dir() else root,
            env=env,
            timeout=TIMEOUT_SECONDS,
            stdin=body,
            merge_stderr=True,
        )
    except (SetupError, OSError, ValueError) as error:
        return mask(str(error))
    if done.timed_out:
        return f"it did not end in {TIMEOUT_SECONDS} s"
    return f"it exited with {done.code}: {mask(done.stdout)[-ERROR_LIMIT:].strip()}" if done.code else None


def _post(url: str, body: bytes) -> str | None:
    import http.client
    import urllib.request

    class Unmoved(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *_: Any) -> None:
            """Refuse the redirect: following it would send a GET without the log, and look delivered."""

    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(Unmoved).open(request, timeout=TIMEOUT_SECONDS).close()
    except http.client.HTTPException as error:
        return mask(repr(error))
    return None
