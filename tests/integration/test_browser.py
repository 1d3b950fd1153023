"""The web app in real headless Chromium."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import measuring
from support.agent_clis import WORKERS, environment, write
from support.browsing import HALT_MS, RIGHT, audited, press, shows
from support.cli import FAIL, PASS, cli, start, wait_for_state, write_tasks
from support.mock_api import Answer, MockApi
from support.web import HOSTILE, run_changes, run_screenshots, run_tasks, write_web_tasks

from orchestrator import Orchestrator

pytestmark = pytest.mark.integration


@pytest.fixture
def page(visit):
    run_tasks(good=RIGHT, first="Guess.", second="Guess again.", third="Guess once more.")
    return visit()


def test_a_handoff_is_retried_with_guidance_and_accepted_without_a_reload(page, store):
    page.evaluate("window.sameDocument = true")
    page.get_by_text("tasks.yaml").click()
    page.get_by_role("link", name="first Guess.").click()
    expect(page.locator("h1")).to_have_text("first handed off")
    page.locator("summary", has_text="Worker").click()
    expect(page.locator("details[open] pre").last).to_contain_text(HOSTILE)
    expect(page.locator(".flagged + .finding")).to_contain_text(HOSTILE)

    press(page, "r")
    page.keyboard.type("Say it right")
    press(page, "Enter")

    expect(page.locator("h1")).to_have_text("first accepted")
    expect(page.locator(".line.added")).to_have_text("the right answer")
    assert page.evaluate("[window.sameDocument, window.hacked]") == [True, None]
    assert page.locator("main script, main img").count() == 0
    assert store.log("first").decisions[0].guidance == "Say it right"

    Path("run.html").write_text("".join(store.export(format="html")))
    page.goto(Path("run.html").resolve().as_uri())
    assert HOSTILE in page.locator("main").text_content() and page.evaluate("window.hacked") is None


def test_the_inbox_and_an_audit_are_cleared_by_keyboard(page, store):
    heading = page.locator("h1")
    for keys, then in [
        (["I"], "first"),
        (["j"], "second"),
        (["x", "Enter"], "third"),
        (["r", "Enter"], "first"),
    ]:
        press(page, *keys)
        expect(heading).to_contain_text(then)
    press(page, "1")
    expect(page.locator(".actions")).to_contain_text("Approve attempt 1")
    press(page, "a", "Enter")
    expect(page.locator("#recent a").first).to_contain_text("first accepted")
    assert (store.log("first").accepted_attempt, store.log("second").state) == (1, "rejected")

    for key, then in [("A", "Label a sample"), ("d", "1 to label"), ("g", "0 of 1 wrong")]:
        press(page, key)
        expect(page.locator("main")).to_contain_text(then)


def test_a_screenshot_and_its_reference_are_drawn_in_the_inbox_an_audit_and_an_export(page, store):
    run_screenshots(store)
    store.audit(store.status().run)
    Path("run.html").write_text("".join(store.export(format="html")))
    site = page.url
    for address, widths in [
        (f"{site}inbox?task=blurred", [5, 3]),
        (f"{site}audit", [5, 3]),
        (Path("run.html").resolve().as_uri(), [5, 3, 5, 3]),
    ]:
        page.goto(address)
        for at, width in enumerate(widths):
            expect(page.locator("main img").nth(at)).to_have_js_property("naturalWidth", width)


def test_a_filtered_list_stays_live_and_survives_a_reload(page, browser, store):
    press(page, "j", "Enter")
    rows = page.locator(".tasks [data-row]")
    expect(rows).to_have_count(4)
    page.select_option("#failing", "dimension:correctness")
    expect(rows).to_have_count(3)
    press(page, "/")
    page.keyboard.type("again")
    expect(rows).to_have_count(1)
    store.reject("second")
    expect(rows.locator(".pill")).to_have_text("rejected")
    expect(page.locator("#search")).to_be_focused()

    page.reload()
    expect(rows).to_have_count(1)
    assert "token" not in page.url
    with browser.new_context() as stranger:
        other = stranger.new_page()
        other.goto(page.url)
        expect(other.locator("h1")).to_have_text("This page needs its token")


def test_a_phone_fits_each_page_and_a_key_goes_to_the_diff(page):
    page.set_viewport_size({"width": 360, "height": 640})
    for keys, then in [(["j", "Enter"], "tasks.yaml"), (["S"], "Stats"), (["A"], "Audit"), (["I"], "first")]:
        press(page, *keys)
        expect(page.locator("h1")).to_contain_text(then)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expect(page.locator(".line.added")).not_to_be_in_viewport()
    press(page, "c")
    expect(page.locator(".line.added")).to_be_in_viewport()


def test_an_approval_by_mistake_is_taken_back(page, store):
    press(page, "I", "a", "Enter", "u")
    shows(page, "first accepted", "h1")
    press(page, "r")
    page.keyboard.type(RIGHT)
    press(page, "Enter", "a", "Enter", "u", "x", "Enter")
    shows(page, "second rejected", "#recent")
    shows(page, "first accepted", "#recent")
    assert (store.log("first").accepted_by, store.log("first").accepted_attempt) == ("gate", 3)


def paused_on_its_budget(store, name):
    return store.run(write_web_tasks({name: RIGHT}, f"{name}.yaml", price=0.6), budget=0.5).run


def test_the_hint_of_the_older_of_two_paused_runs_continues_that_run(visit, store):
    older, newer = paused_on_its_budget(store, "old"), paused_on_its_budget(store, "new")
    page = visit("inbox")
    shows(page, f"`orchestrator resume {older} --budget USD")
    cli(*shlex.split(page.locator("#resuming code").inner_text())[1:])
    shows(page, "old accepted", "h1")
    assert (store.status(newer).budget_usd, store.log("new").state) == (0.5, "paused")


def test_a_paused_task_is_resumed_from_the_page(visit, store):
    run = paused_on_its_budget(store, "dear")
    page = visit("inbox")
    press(page, "e", "1", "0", "Enter")
    shows(page, "dear accepted", "h1")
    assert store.status(run).budget_usd == 10
    shows(visit(f"run?run={run}"), "of $10.00", "header")


def test_a_run_is_resumed_with_the_budget_of_the_task_that_stopped(visit, store):
    ladder = [{"worker": {"use": "python:web_agents:work", "price": {"call": 0.6}}}]
    workflow = {"ladder": ladder, "judge": "python:web_agents:judge", "budget": {"usd": 0.5}}
    store.run(write_web_tasks({"dear": RIGHT}), workflow=workflow)
    page = visit("run")
    press(page, "e")
    expect(page.locator("[name=usd]")).to_be_focused()
    press(page, "2", "Enter")
    shows(page, "accepted", ".tasks .pill")
    assert store.status().budget_usd == 25


def test_a_live_task_keeps_its_attempt_its_folds_and_the_focus(page, visit, store):
    page = visit("task?task=first&attempt=2")
    press(page, "r")
    page.keyboard.type("Take until told")
    press(page, "Enter")
    shows(page, "in flight", "#attempt-3")
    fold = page.locator("#attempt-3 details[data-name=Worker]")
    fold.locator("summary").click()
    Path("told").touch()
    shows(page, "first handed off", "h1")
    shows(page, "draft 3", "#attempt-3")
    expect(page.locator("details[open]")).to_have_count(1)
    expect(fold.locator("summary")).to_be_focused()
    expect(fold).to_have_attribute("open", "")


def test_a_retry_that_pauses_can_still_be_decided(page, store):
    store.retry("first", worker="command:exit 1")
    press(page, "I")
    shows(page, "first paused", "h1")
    expect(page.locator(".actions > button")).to_contain_text(
        ["Approve attempt 2", "Retry", "Reject", "Cancel task"]
    )
    press(page, "a", "Enter")
    shows(page, "first accepted", "#recent")


def test_a_killed_run_shows_as_interrupted_and_goes_on(visit, store):
    with start("run", write_web_tasks({"slow": f"Take until told. {RIGHT}"})) as process:
        try:
            wait_for_state("slow", "generating")
            page = visit()
            shows(page, "1 generating")
            assert "interrupted" not in page.locator("main").inner_text() and not store.status().interrupted
        finally:
            process.kill()
    shows(page, "interrupted · 1 generating")
    Path("told").touch()
    press(page, "j", "Enter")
    shows(page, f"orchestrator resume {store.status().run}", "#resuming")
    shows(page, "interrupted", ".tasks .pill")
    press(page, "e", "Enter")
    shows(page, "accepted", ".tasks .pill")
    expect(page.locator("#resuming")).to_have_count(0)


def test_tasks_that_needed_a_retry_are_started_from_its_page(visit, store):
    store.run(write_web_tasks({"first": "Guess.", "later": {"prompt": RIGHT, "needs": "first"}}))
    page = visit("task?task=first")
    press(page, "r")
    page.keyboard.type(RIGHT)
    press(page, "Enter")
    shows(page, "Tasks of this run are ready", "#resuming")
    page.reload()  # If the retry ended while it was on screen, no key would act on it.
    press(page, "e", "Enter", "U")
    shows(page, "2 accepted")


def test_a_fresh_run_supersedes_the_handoffs_of_its_earlier_run(visit, store):
    earlier = store.run(write_web_tasks({"first": "Guess."})).run
    page = visit("inbox")
    later = store.run(write_web_tasks({"first": RIGHT}), fresh=True).run
    shows(page, "first handed off superseded", "h1")
    shows(page, f"Superseded by run {later}")
    press(page, "I")
    shows(page, "Nothing waits")
    shows(visit(f"run?run={earlier}"), "superseded", ".tasks")


def test_a_repository_task_shows_its_file_names_its_proof_and_how_and_where_it_landed(visit, store):
    run_changes(store)
    page = visit("inbox")
    expect(page.locator(".expectation .sides pre")).to_contain_text(["== 1", "== 2"])
    old, new = (page.locator(f".sides .{side}").bounding_box() for side in ("removed", "added"))
    assert old["y"] == new["y"] and old["x"] < new["x"]
    press(page, "a", "Enter")
    shows(page, "orchestrator land changed", "#recent")
    press(page, "u")
    shows(page, "orchestrator apply changed", "#delivery")

    page = visit("task?task=added")
    expect(page.locator("div.bar > code")).to_have_text(["café.py", "test_café.py"])
    shows(page, "Proved by 1 test")
    store.land("added", branch="ready")
    shows(page, "landed on ready as")
    expect(page.locator("#delivery")).to_have_count(0)


def test_a_disputed_test_is_shown_beside_what_each_attempt_gave(visit, store):
    test = "from calc import value\n\n\ndef test_value():\n    assert value == 7\n"
    ladder = [{"worker": lambda request: f"value = {request.attempt}\n", "attempts": 1}] * 2
    tester = {"use": lambda request: measuring.Reply(text=test, cost_usd=0.02)}
    task = {"id": "t", "prompt": "Set the value.", "output": "calc.py"}
    store.run(task, workflow={"ladder": ladder, "judge": "none", "tester": tester})
    page = visit("inbox")
    expect(page.locator(".dispute pre")).to_contain_text(["value == 7", "1 == 7", "2 == 7"])
    press(page, "S")
    shows(page, "2 attempts stopped by it alone", "#tester")
    shows(page, "$0.0400, in 2 calls", "#tester")
    assert [rung.cost_usd for rung in store.stats().by_rung] == [0, 0]
    assert "attempt 2: assert 2 == 7" in cli("log", "t").stdout
    expect(visit("run?failing=tester").locator("[data-row]")).to_have_count(1)


def test_a_live_list_keeps_the_focus_and_the_selection_as_rows_come_and_go(page, visit, store):
    run = store.status().run
    selected = "getSelection().toString()"
    press(page, "j")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('[data-row] small'))")
    store.run(write_web_tasks({"other": RIGHT}, "other.yaml"))
    expect(page.locator("[data-row]")).to_have_count(2)
    expect(page.locator(f"#run-{run}")).to_be_focused()
    assert page.evaluate(selected).startswith(run)

    page = visit(f"run?run={run}&state=handoff")
    press(page, "j", "j")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#task-second b'))")
    store.reject("first")
    expect(page.locator("[data-row]")).to_have_count(2)
    expect(page.locator("#task-second")).to_be_focused()
    assert page.evaluate(selected) == "second"
    store.reject("second")
    expect(page.locator("#task-third")).to_be_focused()


def test_work_labelled_bad_is_flagged_and_can_be_sent_back_or_rejected(visit, store):
    one, two = audited(store, 2)
    page, listing = visit("audit"), visit("run")
    press(page, "b")
    page.keyboard.type("Mind the sum")
    press(page, "Enter")
    shows(listing, "found bad", f"#task-{one}")
    shows(visit(f"task?task={one}"), "found bad", "h1")
    press(page, "u", "r", "Enter", "b", "Enter", "u", "x", "Enter")
    shows(page, f"Rejected {two}", "#toast")
    shows(page, "2 of 2 wrong", ".sample")
    assert (store.log(one).decisions[0].guidance, store.log(two).state) == ("Mind the sum", "rejected")


def test_a_label_from_the_wrong_key_is_changed(visit, store):
    one, _ = audited(store, 2)
    page = visit("audit")
    press(page, "b", "Enter", "u")
    shows(page, "the label 'bad'", "#label")
    press(page, "g", "g")
    shows(page, "0 of 2 wrong", ".sample")
    assert store.log(one).flagged is None


def test_a_second_sample_leaves_the_first_listed(visit, store):
    [wrong] = audited(store, 3, sample=1)
    store.label(wrong, False, note="Off by one")
    page = visit("audit")
    page.fill("[name=sample]", "1")
    press(page, "Enter", "v")
    expect(page.locator(".sample h2")).to_contain_text(["Sample 2: 0 of 0", "Sample 1: 1 of 1 wrong"])
    press(page, "d", "g")
    expect(page.locator(".sample")).to_contain_text(["Sample 2: 0 of 1", "Off by one"])


def test_the_second_person_to_label_a_piece_is_told_once_and_can_replace_the_label(visit, store):
    [piece] = audited(store, 1)
    page = visit("audit")
    press(page, "b")
    page.keyboard.type("Too short")
    store.label(piece, True, by="a colleague", note="Fine by me")
    press(page, "Enter")
    shows(page, "got the label 'good' from a colleague (Fine by me). Yours was not recorded", "#refusals")
    shows(page, "from a colleague", "#label")
    page.wait_for_timeout(HALT_MS)
    press(page, "b", "Enter")
    shows(page, "That replaces the label 'good' from a colleague", "#toast")
    assert store.audits()[0].pieces[0].note == "Too short"


def test_back_returns_to_the_same_row_of_a_long_list(visit, store):
    for name in audited(store, 12):
        store.label(name, False, note="The first line.\nThe second line.")
    page = visit("audit")
    page.set_viewport_size({"width": 900, "height": 400})
    row = page.locator(".sample [data-row]").last
    expect(row).to_contain_text(f"{store.status().run}")
    expect(row).to_contain_text("The first line. The second line.")
    row.click()
    shows(page, "It has the label", "#label")
    page.go_back()
    expect(row).to_be_focused()
    expect(row).to_be_in_viewport()


def test_the_auditor_sees_files_and_context(visit, store):
    given = {"files": {"rates.csv": "EUR,1.08"}, "context": {"style": "Two decimals."}}
    store.run(write_web_tasks({"convert": {"prompt": RIGHT, **given}}))
    store.audit()
    page = visit("audit")
    for text in ("rates.csv", "EUR,1.08", "Two decimals."):
        expect(page.get_by_text(text)).to_be_visible()


def test_skipped_pieces_are_counted_and_can_be_labelled(visit, store):
    audited(store, 3)
    page = visit("audit")
    press(page, "s", "g", "s")
    shows(page, "2 skipped, left to label", ".sample")
    shows(page, "0 of 1 wrong", ".plots")
    press(page, "j", "Enter", "g")
    shows(page, "1 skipped, left to label", ".sample")
    press(page, "d")
    shows(page, "1 skipped, still to label", "#toast")


def test_stats_say_whether_the_ladder_is_worth_it_for_a_run_a_period_or_a_workflow(visit, store):
    page = visit("stats")
    shows(page, "orchestrator run tasks.yaml")
    easy = measuring.run("a", "b", "c", "hard", name="easy")
    gives_up = {"worker": lambda request: measuring.Reply(text="CANNOT_COMPLETE: no", cost_usd=0.05)}
    measuring.run("d", name="tough", ladder=[gives_up, {"worker": measuring.strong}])
    for piece in store.audit(easy).pending:
        store.label(piece.ref, True)
    page.select_option("#workflow", "tough")
    shows(page, "of tough costs more than it saves: about $0.0500 more", "#savings")
    shows(page, "gave up", ".bars.bad")
    page.select_option("#workflow", "")
    page.locator("#runs summary").click()
    page.check(f"[name=run][value='{easy}']")
    shows(page, easy, "#runs summary")
    shows(page, "~$0.2590 saved an estimate", "#savings")
    shows(page, "at $0.1010: the mean of its 1 attempt", "#savings")
    expect(page.locator(".bars.good > .name")).to_contain_text(["cheap", "strong"])
    shows(page, "0 of 4 wrong 95% interval 0.0% to 60.2%")
    page.locator("[name=run]:not(:checked)").check()
    shows(page, "2 runs", "#runs summary")
    shows(page, "5tasks", ".tiles")
    page.get_by_role("link", name="gave up").click()
    expect(page.locator("[data-row] b")).to_have_text(["d"])
    press(page, "S")
    page.fill("#since", "0001-01-01")
    shows(page, "Give a date", "#problem")
    page.fill("#since", "")
    page.fill("#until", time.strftime("%Y-%m-%d", time.localtime(time.time() - 2 * 86_400)))
    shows(page, "No task is in this choice")


def test_the_real_command_retries_through_the_real_sdk(visit, store, monkeypatch):
    def script(seen):
        if seen.is_judge:
            return PASS if "the second try" in seen.text else FAIL
        return "the second try" if "Think again" in seen.text else "the first try"

    with MockApi(script) as api:
        for name, value in api.env.items():
            monkeypatch.setenv(name, value)
        store.run(write_tasks("essay", ladder=[{"worker": "haiku", "attempts": 1}], judge="opus"))
        with start("ui") as server:
            try:
                page = visit("task?task=essay", url=server.stdout.readline().strip())
                press(page, "r")
                page.keyboard.type("Think again")
                press(page, "Enter")
                shows(page, "essay accepted", "h1")
            finally:
                server.send_signal(signal.SIGINT)
    assert len(api.requests) == 4 and store.output("essay") == "the second try"


def test_the_real_command_retries_through_the_real_claude_code(visit, tmp_path, monkeypatch):
    def script(seen):
        value = 2 if "Think again" in seen.text else 1
        return (
            "Written." if seen.turn else Answer(tools=[write("claude-code", "calc.py", f"value = {value}\n")])
        )

    home = tmp_path / "home"
    (home / "project").mkdir(parents=True)
    monkeypatch.chdir(home / "project")
    task = {"id": "calc", "prompt": "Set the value.", "repo": ".", "checks": ["grep -q 2 calc.py"]}
    write_tasks(task, ladder=[{"worker": WORKERS["claude-code"], "attempts": 1}], judge="none")
    subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, check=True)
    command = [sys.executable, "-m", "orchestrator"]
    with MockApi(script) as api:
        env = environment(api, home)
        assert subprocess.run([*command, "run", "tasks.yaml"], env=env, capture_output=True).returncode == 1
        with subprocess.Popen([*command, "ui"], env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                page = visit("task?task=calc", url=server.stdout.readline().strip())
                press(page, "r")
                page.keyboard.type("Think again")
                press(page, "Enter")
                shows(page, "calc accepted", "h1")
                shows(page, "value = 2", "#attempt-2")
            finally:
                server.send_signal(signal.SIGINT)
    assert ["Think again" in seen.text for seen in api.requests] == [False, False, True, True]


def test_decisions_and_labels_are_recorded_in_postgresql(visit, postgres):
    url = postgres.new_store()
    run_tasks(url, good=RIGHT, first="Guess.")
    page = visit("inbox", store=url)
    press(page, "1", "a", "Enter", "A", "d", "b", "Enter")
    shows(page, "good", "#flagged")
    press(page, "S")
    shows(page, "1 of 1 wrong")
    with Orchestrator(url) as shared:
        assert (shared.log("first").accepted_attempt, shared.stats().accepted_by_human) == (1, 1)
