"""A decision lands only on what was on screen, however fast the keys come and whatever else goes on."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest
from playwright.sync_api import expect
from support.browsing import HALT_MS, RIGHT, Slow, audited, loaded_ahead, press, rush, shows
from support.cli import wait_until
from support.web import run_tasks

from orchestrator import OrchestratorError
from orchestrator.model.event import Decided, Labelled
from orchestrator.model.history import History
from orchestrator.project import Project
from orchestrator.web.guard import Guard

pytestmark = pytest.mark.integration

NAMES = ("first", "second", "third", "fourth")


@pytest.fixture
def page(visit):
    run_tasks(**{name: f"Guess {name}." for name in NAMES})
    page = visit("inbox")
    loaded_ahead(page, 3)
    return page


def decisions(store):
    return [
        (name, each.action, each.note or each.guidance)
        for name in NAMES
        for each in store.log(name).decisions
    ]


def test_quick_keys_act_on_the_next_item_before_the_server_has_answered(page, store):
    slow = Slow(page)
    rush(page, "a", "Enter", "x", "n", "o", "Escape", "a", "n", "o", "Tab", "Enter", "a", "Enter", "r")
    page.keyboard.insert_text("Pasted words")
    rush(page, "Enter")
    assert "fourth" in page.inner_text("h1") and not decisions(store)
    slow.release()
    wait_until(lambda: len(decisions(store)) == 3)
    assert decisions(store) == [
        ("first", "approve", None),
        ("second", "approve", None),
        ("third", "retry", "Pasted words"),
    ]


def test_keys_that_meet_a_loading_page_or_follow_a_dead_key_do_nothing(page, store):
    slow = Slow(page)
    rush(page, "1", "a", "Enter")
    shows(page, "still loading", "#toast")
    slow.release()
    shows(page, "Approve attempt 1", ".actions")
    page.wait_for_timeout(HALT_MS)
    rush(page, "7", "x", "Enter")
    shows(page, "The key 7 does nothing here", "#toast")
    assert not decisions(store) and page.locator("dialog[open]").count() == 0


def test_u_is_this_tabs_own_and_the_next_decision_goes_on_from_there(page, visit, store):
    press(page, "j", "a", "Enter")
    other = visit("inbox?task=fourth")
    press(other, "x", "Enter")
    shows(other, "fourth rejected", "#recent")
    press(page, "u")
    shows(page, "second accepted", "h1")
    press(page, "x", "Enter")
    shows(page, "third", "h1")
    expect(page.locator("#recent a")).to_have_count(1)


@pytest.mark.parametrize(("elsewhere", "key"), [("retry", "a"), ("approve", "x")])
def test_a_change_from_elsewhere_is_pointed_out_before_any_key_acts_on_it(page, store, elsewhere, key):
    getattr(store, elsewhere)("first")
    expect(page.locator("#changed")).to_be_visible()
    shows(page, "handed off, with 3" if elsewhere == "retry" else "it is accepted", "#changed")
    rush(page, key, "Enter")
    page.wait_for_timeout(HALT_MS)
    assert len(decisions(store)) == 1
    press(page, "o", key, "Enter")
    wait_until(lambda: len(decisions(store)) == 2)


def test_a_decision_that_went_stale_leads_back_to_its_task_and_keeps_its_words(page, store):
    press(page, "a")
    page.keyboard.type("Looks fine")
    store.retry("first")
    press(page, "Enter")
    shows(page, "Cannot approve first: it has changed since you looked", "#refusals")
    expect(page.locator(".attempts > a")).to_have_count(3)
    page.wait_for_timeout(HALT_MS)
    press(page, "a")
    expect(page.locator("dialog[open] textarea")).to_have_value("Looks fine")


def test_a_double_click_labels_one_piece(visit, store):
    audited(store, 3)
    page = visit("audit")
    loaded_ahead(page, 2)
    page.get_by_role("button", name="Good").dblclick()
    shows(page, "2 to label", "h1")
    page.wait_for_timeout(300)
    assert len(store.pending()) == 2


def test_typing_follows_the_guidance_that_is_offered(visit, store):
    [piece] = audited(store, 1)
    store.label(piece, False, note="Mind the sum.")
    page = visit(f"task?task={piece}")
    press(page, "r")
    page.keyboard.type(" And the sign.")
    expect(page.locator("dialog[open] textarea")).to_have_value("Mind the sum. And the sign.")


def test_blanks_do_not_answer_a_question(visit, store):
    run_tasks(asking="Ask me.")
    page = visit("task?task=asking")
    press(page, "r", "Space", "Enter")
    assert page.is_visible("dialog[open]")
    press(page, "y", "Enter")
    wait_until(lambda: store.log("asking").decisions)
    assert [each.guidance for each in store.log("asking").decisions] == ["y"]


def test_each_quick_click_on_next_goes_on(page):
    page.get_by_label("Next").dblclick(delay=100)
    shows(page, "third", "h1")


def test_esc_leaves_a_menu_so_that_keys_work_again(page, visit):
    page = visit("run")
    page.focus("#failing")
    press(page, "Escape", "S")
    shows(page, "Stats", "h1")


WITNESS = """
window.screens = [];
addEventListener("keydown", ({ key }) => {
  const text = (selector) =>
    [...document.querySelectorAll(selector)].find((each) => each.checkVisibility())?.innerText.trim();
  screens.push({
    key, heading: text("main h1"), attempt: text("section h2.grow"), dialog: text("dialog[open] h2"),
    attempts: document.querySelectorAll(".attempts > a").length, changed: Boolean(text("#changed")),
    words: document.querySelector("dialog[open] textarea")?.value.trim(),
    cancelling: document.activeElement.innerText?.startsWith("Cancel Esc"),
  });
}, true);
"""
"""Notes what a person could read at each key. It knows nothing of what the script keeps or sends."""
DECIDING = {
    "inbox": ["a Enter", "x Enter", "r Enter", "a x a Enter", "x j g Enter", "r u Shift+Enter g Enter"],
    "audit": ["g", "g", "s", "b Enter", "b g s Enter"],
}
STRAY = ["j", "k", "u", "1", "Enter", "Escape", "x a Escape", "a r Tab Enter", "b g Tab Enter"]
ELSEWHERE = "elsewhere"
VERBS = {"Approve": "approve", "Reject": "reject", "Retry": "retry", "Send": "retry", "The": "bad"}


def meant(screens):
    """Each decision that a key could have made, from what was on screen."""
    for screen in screens:
        task, _, state = " ".join(screen["heading"].split()).partition(" ")
        if screen["changed"]:
            continue
        if screen["key"] in ("g", "s") and not screen["dialog"]:
            yield task, {"g": "good", "s": "skip"}[screen["key"]], None
        elif screen["key"] == "Enter" and screen["dialog"] and not screen["cancelling"]:
            action, words = VERBS[screen["dialog"].split()[0]], screen["words"] or None
            if action == "bad":
                yield task, action, words
            elif "to label" in state:
                yield task, action, words, "accepted", 1, None
            else:
                state = {"handed off": "handoff", "found bad": "accepted"}.get(state, state)
                attempt = int(screen["attempt"].split()[1]) if action == "approve" else None
                yield task, action, words, state, screen["attempts"], attempt


def recorded(names):
    """Each decision that the page made, with how its task stood just before."""
    project = Project()
    for name in names:
        entries = project.look_up(name)[1].entries
        for at, event in enumerate(entry.event for entry in entries):
            if isinstance(event, Labelled) and event.by != ELSEWHERE:
                yield name, {True: "good", False: "bad", None: "skip"}[event.good], event.note
            elif isinstance(event, Decided) and event.note != ELSEWHERE:
                before = History.of(entries[:at])
                words = event.note or event.guidance
                yield name, event.action, words, before.state, len(before.attempts), event.attempt
    project.close()


@pytest.mark.parametrize(("seed", "path"), [(1, "inbox"), (2, "inbox"), (3, "audit")])
def test_random_keys_decide_only_what_was_on_screen(visit, store, monkeypatch, seed, path):
    chance, delays, answer = random.Random(seed), random.Random(seed), Guard.__call__

    async def slowed(self, scope, receive, send):
        async def send_late(message):
            await asyncio.sleep(delays.choice([0, 0, 0.05, 0.2]))
            await send(message)

        await asyncio.sleep(delays.choice([0, 0, 0.1, 0.3]))
        await answer(self, scope, receive, send_late)

    def meddle():
        near = {" ".join(page.inner_text("main h1").split()).partition(" ")[0], chance.choice(names)}
        for name in sorted(near.intersection(names)):
            action = chance.choice(["retry", "retry", "approve", "reject"])
            with suppress(OrchestratorError):
                if path == "audit":
                    store.label(name, chance.random() < 0.5, by=ELSEWHERE)
                else:
                    getattr(store, action)(name, note=ELSEWHERE)

    names = [f"t{number}" for number in range(72)]
    run_tasks(**{name: f"{RIGHT if path == 'audit' else 'Guess'} {name}" for name in names})
    if path == "audit":
        store.audit()
    monkeypatch.setattr(Guard, "__call__", slowed)
    page = visit(path)
    page.evaluate(WITNESS)
    answers = []
    page.on("response", lambda response: response.request.method == "POST" and answers.append(response.ok))
    for _ in range(300):
        if answers.count(True) >= 15 and answers.count(False) >= 3:
            break
        if chance.random() < 0.8 and page.is_visible("#changed"):
            page.wait_for_timeout(HALT_MS)
            press(page, "o")
        phrases = chance.choices(4 * DECIDING[path] + STRAY, k=chance.randint(1, 4))
        keys = " ".join(phrases).split()
        interruption = chance.randrange(3 * len(keys))
        for at, key in enumerate(keys):
            if at == interruption:
                meddle()
            rush(page, key)
        page.wait_for_timeout(chance.choice([0, HALT_MS, 2 * HALT_MS]))
    else:
        pytest.fail("The keys must both decide and be refused.")
    page.wait_for_timeout(1000)
    made, screens = Counter(recorded(names)), page.evaluate("screens")
    print(f"{len(screens)} keys, {made.total()} decisions, {answers.count(False)} refusals")
    assert made.total() >= 15 and not made - Counter(meant(screens))
