"""The routes, and a server for them on the loopback address."""

import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Self

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from orchestrator.journal.paging import LONGEST_SEARCH
from orchestrator.measure.audits import LARGEST_SAMPLE, SAMPLE_SIZE
from orchestrator.model.errors import OrchestratorError, StoreError
from orchestrator.reports.markup import TEMPLATES, environment
from orchestrator.reports.wording import visible
from orchestrator.web.actions import ACTION
from orchestrator.web.guard import Guard
from orchestrator.web.pages import PAGES
from orchestrator.web.state import WebState
from orchestrator.web.visit import Visit, link

HERE = Path(__file__).parent
LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 3


class Server:
    """The web app's server. It listens once it is made, so `url` can be opened before `serve` starts."""

    def __init__(self, store: str | None, port: int, warn: Callable[[str], None]) -> None:
        self._state = WebState(store, warn)
        try:
            self._socket = socket.create_server((LOOPBACK, port))
        except OSError as error:
            self._state.close()
            raise OrchestratorError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another, or leave out --port."
            ) from error
        # asyncio leaves this off for a socket made this way, and each small reply would then wait 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = self._socket.getsockname()[1], secrets.token_urlsafe()
        self.url = f"http://{LOOPBACK}:{port}/?token={token}"
        self._templates = environment(HERE / "templates")
        self._templates.globals |= {
            "link": link,
            "command": self._state.command,
            "sample_size": SAMPLE_SIZE,
            "largest_sample": LARGEST_SAMPLE,
            "longest_search": LONGEST_SEARCH,
        }
        routes = [
            *(Route(path, self._page) for path in PAGES),
            Route("/act", self._act, methods=["POST"]),
            Route("/static/log.css", lambda _: FileResponse(TEMPLATES / "log.css")),
            Mount("/static", StaticFiles(directory=HERE / "static")),
        ]
        app = Guard(
            Starlette(routes=routes), port, token, self._templates.get_template("locked.html").render()
        )
        # There is no access log, since the first address holds the token.
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()
        self._state.close()

    def serve(self) -> None:
        """Answer requests until a signal, or `stop`."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _page(self, request: Request) -> Response:
        """Render a page. Starlette calls this in a thread, as it is not async."""
        given = request.query_params
        query = {name: ",".join(filter(None, given.getlist(name))) for name in given if name != "token"}
        query = {name: value for name, value in query.items() if value}
        visit = Visit(self._state, request.scope["path"], query, request.headers.get("x-recent", "").split())
        page = PAGES[visit.path]
        try:
            visit.revision = self._state.revision()
            if request.headers.get("x-revision") == visit.revision:
                return Response(status_code=204)
            name, status = page.__name__, 200
            context = page(visit) | {"waiting": visit.total(self._state.count_waiting)}
            context["undelivered"] = visit.total(self._state.api.undelivered)
            context["interrupted"] = self._state.interrupted()
        except OrchestratorError as error:
            name, status = "error", 503 if isinstance(error, StoreError) else 404
            context = {"message": error.worded(self._state.command), "waiting": 0, "undelivered": None}
            visit.current = False
        template = self._templates.get_template(f"{name}.html")
        return HTMLResponse(template.render(context, visit=visit, here=visit.here), status)

    async def _act(self, request: Request) -> Response:
        try:
            action = ACTION.validate_json(await request.body())
            return PlainTextResponse(visible(await run_in_threadpool(action.do, self._state)))
        except ValidationError as error:
            problems = (" ".join([*map(str, each["loc"][1:]), each["msg"]]) for each in error.errors())
            return PlainTextResponse(f"Nothing was done: {'; '.join(problems)}.", 400)
        except OrchestratorError as error:
            return PlainTextResponse(visible(error.worded(self._state.command)), 409)
        finally:
            self._state.forget_totals()
