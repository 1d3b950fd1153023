"""A stand-in for GitHub's API on the loopback address, for the real `gh`, over bare repositories."""

import io
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from support.repos import git

HOST = "github.localhost"
"""The one name that `gh` calls by plain HTTP."""
STEP = "Run the tests"


class GitHub(ThreadingHTTPServer):
    """It is `gh`'s proxy, so no request goes anywhere else."""

    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.pulls, self.issues, self.jobs = Path("github").resolve(), [], {}, []
        proxy = f"http://127.0.0.1:{self.server_port}"
        settings = {"GH_HOST": HOST, "GH_TOKEN": "dummy", "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        for name, value in (settings | {"GH_TELEMETRY": "false", "GH_NO_UPDATE_NOTIFIER": "1"}).items():
            monkeypatch.setenv(name, value)
        git(".", "config", "--global", f"url.{self.folder}/.pushInsteadOf", f"http://{HOST}/")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def bare(self, owner="team"):
        return self.folder / owner / "shop.git"

    def add_remote(self, repo, name, owner):
        git(".", "init", "-q", "--bare", "-b", "main", str(self.bare(owner)))
        git(repo, "remote", "add", name, f"http://{HOST}/{owner}/shop.git")
        git(repo, "push", "-q", name, "main")

    def head(self, pull):
        owner, _, branch = pull["headRefName"].rpartition(":")
        return git(self.bare(owner or "team"), "rev-parse", "--verify", f"refs/heads/{branch}")

    def comment(self, pull, path, body, *, can_push=True, resolved=False):
        review = {"state": "COMMENTED", "authorCanPushToRepository": can_push}
        said = {"id": f"C{body}", "body": body, "diffHunk": "@@", "author": {"login": "someone"}}
        comments = {"nodes": [said | {"pullRequestReview": review}]}
        pull["reviewThreads"].append({"isResolved": resolved, "path": path, "line": 1, "comments": comments})

    def fail_ci(self, pull, log):
        """A `log` of None has expired."""
        number = len(self.jobs) + 1
        ended = {"status": "completed", "conclusion": "failure"}
        job = {"id": number, "node_id": f"J{number}", "run_id": number, "name": "tests", "workflow_id": 1}
        job |= {"app": {"slug": "github-actions"}, "output": {}, "head_sha": self.head(pull), "log": log}
        self.jobs.append(job | ended | {"steps": [{"name": STEP, "number": 1, **ended}]})

    def graphql(self, query, variables):
        if "createPullRequest" in query:
            address = f"http://{HOST}/team/shop/pull/{len(self.pulls) + 1}"
            pull = variables["input"] | {"url": address, "state": "OPEN", "reviews": [], "reviewThreads": []}
            self.head(pull)
            git(self.bare(), "rev-parse", "--verify", pull["baseRefName"])
            self.pulls.append(pull)
            return {"createPullRequest": {"pullRequest": {"id": "P", "url": address}}}
        if "pullRequests(" in query:
            nodes = [
                {key: each[key] for key in ("url", "state", "baseRefName", "headRefName")}
                for each in self.pulls
            ]
            return {"repository": {"pullRequests": {"nodes": nodes}, "defaultBranchRef": {"name": "main"}}}
        if connection := re.search(r"(reviews|reviewThreads)\(", query):  # One to a page.
            nodes, at = self.pulls[variables["number"] - 1][connection[1]], int(variables.get("endCursor", 0))
            info = {"hasNextPage": at + 1 < len(nodes), "endCursor": str(at + 1)}
            return {
                "repository": {
                    "pullRequest": {connection[1]: {"pageInfo": info, "nodes": nodes[at : at + 1]}}
                }
            }
        if "issueOrPullRequest" in query:
            issue = {"__typename": "Issue", "title": self.issues[variables["number"]]}
            return {"repository": {"hasIssuesEnabled": True, "issue": issue}}
        about = {"id": "R", "name": "shop", "owner": {"login": "team"}, "viewerPermission": "WRITE"}
        return {"repository": about | {"defaultBranchRef": {"name": "main"}}}

    def rest(self, parts):
        match parts:
            case ["pulls", number]:
                pull = self.pulls[int(number) - 1]
                return {"state": pull["state"].lower(), "head": {"sha": self.head(pull)}}
            case ["commits", commit, "check-runs"]:
                return {"check_runs": [job for job in self.jobs if job["head_sha"] == commit]}
            case ["commits", _, "status"]:
                return {"statuses": []}
            case ["actions", "jobs" | "runs", number]:
                return self.jobs[int(number) - 1]
            case ["actions", "workflows", _]:
                return {"id": 1, "name": "CI"}
            case ["actions", "runs", number, "logs"] if self.jobs[int(number) - 1]["log"] is not None:
                archive = io.BytesIO()
                with zipfile.ZipFile(archive, "w") as files:
                    files.writestr(f"tests/1_{STEP}.txt", self.jobs[int(number) - 1]["log"])
                return archive.getvalue()
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(self.server.rest(urlsplit(self.path).path.split("/")[4:]))

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply({"data": self.server.graphql(asked["query"], asked.get("variables") or {})})

    def _reply(self, answer):
        is_archive = isinstance(answer, bytes)
        body = answer if is_archive else json.dumps(answer or {"message": "Not Found"}).encode()
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/zip" if is_archive else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
