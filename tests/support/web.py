"""The real web server, in a thread of the test's process, and a plain client for it."""

import http.client
import json
import threading
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from orchestrator.web.server import Server


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Site:
    def __init__(self, url, warnings=()):
        self.url, self.warnings = url, warnings
        self.host, self.token = urlsplit(url).netloc, url.partition("token=")[2]
        self.signed = {"Authorization": f"Bearer {self.token}"}

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.host)
        try:
            connection.request(method, path, body, self.signed if headers is None else headers)
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def page(self, path, status=200, **query):
        answer = self.request("GET", f"{path}?{urlencode(query)}")
        assert answer.status == status, answer.text
        return answer.text

    def act(self, **action):
        return self.request("POST", "/act", json.dumps(action))


@contextmanager
def serving(store=None):
    warnings = []
    with Server(store, 0, warnings.append) as server:
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield Site(server.url, warnings)
        finally:
            server.stop()
            thread.join()
