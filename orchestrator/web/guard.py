"""Access control for the web app: a request needs the token, and this server's own host and origin."""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HTTP_PORT = 80
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that checks each request. It uses no cookie, which a browser would send to every port.

    The script keeps the token and sends it in a header. So a reload first gets `locked`, a page with
    no data, whose script then asks again.
    """

    def __init__(self, app: ASGIApp, port: int, token: str, locked: str) -> None:
        self._app, self._token, self._locked = app, token.encode(), locked
        suffix = "" if port == HTTP_PORT else f":{port}"
        self._hosts = {f"127.0.0.1{suffix}", f"localhost{suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host")
        if host not in self._hosts or request.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Refused: use the address that `orchestrator ui` printed.", 403)
        if request.scope["path"].startswith("/static/"):
            return None
        in_address = request.query_params.get("token") if request.method == "GET" else None
        given = in_address or request.headers.get("authorization", "").removeprefix("Bearer ")
        return None if hmac.compare_digest(given.encode(), self._token) else HTMLResponse(self._locked, 403)
