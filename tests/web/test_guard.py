"""Only the holder of the token, at the server's own address, is answered."""

import json
import signal
import socket
import sys
from pathlib import Path

from support.cli import start
from support.web import Site, serving

from orchestrator.cli.app import execute as command
from orchestrator.web.pages import PAGES

REJECT = json.dumps({"action": "reject", "task": "first", "seen": "handoff-1"})


def test_nothing_is_shown_or_done_without_the_token(site, store, run):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
        for path in PAGES:
            answer = site.request("GET", f"{path}?task=first", headers=headers)
            assert answer.status == 403 and run not in answer.text
        assert site.request("POST", "/act", REJECT, headers).status == 403
    assert site.request("GET", "/?token=%C3%A9", headers={}).status == 403
    assert site.request("POST", f"/act?token={site.token}", REJECT, {}).status == 403
    assert store.log("first").state == "handoff"


def test_the_printed_address_opens_and_passes_its_token_to_no_link(site, run):
    answer = site.request("GET", f"/run?token={site.token}", headers={})
    assert answer.status == 200 and run in answer.text
    assert site.token not in answer.text + str(answer.headers)
    assert answer.headers["Referrer-Policy"] == "no-referrer"
    policy = answer.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_other_hosts_and_origins_are_refused_even_with_the_token(site, store):
    port = site.host.partition(":")[2]
    strangers = [("Host", f"example.invalid:{port}"), ("Host", "127.0.0.1")]
    strangers += [("Origin", name) for name in ("http://example.invalid", "null", "http://127.0.0.1:1")]
    for name, value in strangers:
        assert site.request("GET", "/", headers=site.signed | {name: value}).status == 403
        assert site.request("POST", "/act", REJECT, site.signed | {name: value}).status == 403
    assert store.log("first").state == "handoff"
    own = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert site.request("POST", "/act", REJECT, site.signed | own).status == 200


def test_looking_at_a_store_that_does_not_exist_makes_none():
    with serving() as site:
        assert "No runs yet" in site.page("/")
        assert "Nothing waits" in site.page("/inbox")
        assert "nothing to audit" in site.page("/audit")
        assert "orchestrator run tasks.yaml" in site.page("/stats")
    assert not Path(".orchestrator").exists()


def test_the_command_prints_a_loopback_address_and_stops_on_ctrl_c(run):
    with start("ui") as process:
        try:
            site = Site(process.stdout.readline().strip())
            assert site.host.startswith("127.0.0.1:") and run in site.page("/")
        finally:
            process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in errors and site.token not in errors


def test_a_port_in_use_is_a_usage_error(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert command(["ui", "--port", str(taken.getsockname()[1])]) == 2
    assert "Cannot listen on port" in capsys.readouterr().err


def test_ui_needs_the_extra_and_export_does_not(run, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "orchestrator.web.server")
    for name in ("uvicorn", "starlette"):
        monkeypatch.setitem(sys.modules, name, None)
    assert command(["ui"]) == 2
    assert "needs the `web` extra" in capsys.readouterr().err
    assert command(["export", "--format", "html"]) == 0
    assert run in capsys.readouterr().out
