// Keeps pages live, and gives every control a key. All markup comes from the server, which escapes it.
// A key acts on what is on screen, at once or not at all. None is kept for a page that is yet to come.

const POLL_MS = 1000;
const TYPING_MS = 200;
const TOAST_MS = 3000;
const READING_MS = 70; // For each character.
const HALT_MS = 700; // Keys that follow a dropped one this closely were typed before it was seen to be dropped.
const RECENT = 4;

const $ = (selector, within = document) => within.querySelector(selector);
const address = () => location.pathname + location.search;

const token = new URLSearchParams(location.search).get("token");
if (token && !$(".locked")) localStorage.setItem("token", token);
const authorization = () => ({ Authorization: `Bearer ${localStorage.getItem("token")}` });
const recent = () => sessionStorage.getItem("recent")?.split(" ") ?? []; // Where this tab last decided.

const ahead = new Map(); // The next items' pages, by address.
const refused = new Map(); // The words of refused decisions, until their dialog is opened again.
let latest = 0; // Only the answer to the latest request is shown.
let seen = $("main").dataset.seen; // How the item stood when the person came to it.
let posted = Promise.resolve();
let haltedUntil = 0;
let typing, toasting;

const moving = () => document.body.classList.contains("moving");
const changed = () => document.body.classList.contains("changed");

// Nodes of one kind are paired in order. An id or a name makes a node its own kind, so it is found wherever it moves.
const kind = (node) => node.id || node.nodeName + (node.dataset?.name ?? node.classList?.[0] ?? "");

// Make `old` equal to `fresh` in place, so that focus, scroll, selection and open folds survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old === document.activeElement && old.matches("#filters :is(input, select)")) return; // The person is still choosing.
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const had = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((child) => [had.get(kind(child))?.shift(), child]);
  for (const gone of [...had.values()].flat()) gone.remove();
  let last = null;
  for (const [kept, child] of pairs) {
    const node = kept ?? child;
    if (kept) morph(kept, child);
    // Moving an element would take its focus, so one that is in order stays, and text moves around it.
    const inOrder = kept?.tagName && (!last || last.compareDocumentPosition(kept) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!inOrder && node !== (last ? last.nextSibling : old.firstChild)) last ? last.after(node) : old.prepend(node);
    last = node;
  }
}

const rows = () => [...document.querySelectorAll("[data-row]")];

function update(page) {
  const at = rows().indexOf(document.activeElement);
  morph($("#page"), page);
  // If the focused row has left the list, the one in its place takes over.
  if (at >= 0 && document.activeElement === document.body) (rows()[at] ?? rows().at(-1))?.focus({ preventScroll: true });
}

// A page's markup, after every decision so far. Empty if it is still at `revision`, or the server is gone.
async function load(url, revision = "") {
  await posted;
  const headers = { ...authorization(), "X-Revision": revision, "X-Recent": recent().join(" ") };
  const text = await fetch(url, { headers }).then((response) => response.text()).catch(() => null);
  $("#offline").hidden = text !== null;
  return text;
}

function loadAhead() {
  const wanted = $("main").dataset.ahead?.match(/\S+/g) ?? [];
  for (const url of ahead.keys()) if (!wanted.includes(url)) ahead.delete(url);
  for (const url of wanted.filter((each) => !ahead.has(each))) {
    const page = {};
    ahead.set(url, page);
    load(url).then((text) => (page.text = text));
  }
}

// `how` is "refresh" (the same page, if the store changed), "stay" (in place), "go" or "back".
async function show(url, how) {
  const mine = ++latest;
  if (how === "go") clearTimeout(typing);
  document.body.classList.toggle("moving", how !== "refresh");
  const revision = how === "refresh" ? $("#page").dataset.revision : "";
  const text = (how === "go" && ahead.get(url)?.text) || (await load(url, revision));
  if (mine !== latest) return;
  document.body.classList.remove("moving");
  if (!text && how !== "refresh") halt();
  // A decision is about what was on the page when its dialog opened.
  else if (text && !(how === "refresh" && $("dialog[open]"))) draw(text, url, how);
}

const refresh = () => moving() || $("dialog[open]") || show(address(), "refresh");

function draw(text, url, how) {
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const page = $("#page", fresh);
  if (!page) return toast(text, true);
  document.title = fresh.title;
  const there = page.dataset.address ?? url;
  if (how === "go" && there !== address()) {
    history.replaceState({ top: scrollY, row: document.activeElement.id }, "");
    history.pushState(null, "", there);
  } else history.replaceState(how === "go" ? null : history.state, "", there);
  if (how === "refresh" || how === "stay") update(page);
  else arrive(page);
  document.body.classList.toggle("changed", ![seen, undefined].includes($("main").dataset.seen));
  loadAhead();
}

function arrive(page) {
  $("#page").replaceWith(page);
  seen = $("main").dataset.seen;
  const row = document.getElementById(history.state?.row);
  row?.closest("details")?.setAttribute("open", "");
  row?.focus();
  scrollTo(0, history.state?.top ?? 0);
  const current = $("#queue [aria-current=true]");
  if (!current) return;
  $("aside").scrollTop = current.offsetTop - innerHeight / 2;
  $("#queue").scrollLeft = current.offsetLeft - innerWidth / 3;
}

function toast(message, bad = false) {
  Object.assign($("#toast"), { textContent: message, hidden: false }).classList.toggle("bad", bad);
  clearTimeout(toasting);
  toasting = setTimeout(() => ($("#toast").hidden = true), TOAST_MS + READING_MS * message.length);
}

// The keys that are typed next no longer mean what the person meant, and may be the letters of a note.
function halt(message) {
  haltedUntil = performance.now() + HALT_MS;
  if (message) toast(message, true);
}

function mayDecide() {
  if (changed()) halt("This has changed, so nothing was done. Press o to see it as it is now.");
  return !changed() && !moving();
}

function ask(dialog) {
  const form = $("form", dialog);
  if (form && !mayDecide()) return;
  form?.reset();
  const draft = dialog.id + $("main").id;
  if (refused.has(draft)) form.words.value = refused.get(draft);
  refused.delete(draft);
  dialog.showModal();
  // What is typed next replaces an amount, and follows the words that are offered.
  $("input[autofocus]", dialog)?.select();
  form?.words?.setSelectionRange(form.words.textLength, form.words.textLength);
}

async function post(action) {
  try {
    const response = await fetch("/act", { method: "POST", headers: authorization(), body: JSON.stringify(action) });
    return [response.ok, response.status === 403 ? "The token has changed. Open the new address." : await response.text()];
  } catch {
    return [false, `The server did not answer, so this may not have been recorded: ${action.action} ${action.task ?? ""}`];
  }
}

// The next item is shown while the decision is on its way. A refusal leads back.
async function act(form) {
  const action = { ...Object.fromEntries(new FormData(form)), ...JSON.parse(form.dataset.action) };
  const [from, item] = [address(), $("main").id];
  form.closest("dialog")?.close();
  for (const line of [...$("#refusals").children]) if (line.dataset.item === item) line.remove();
  if (action.task) sessionStorage.setItem("recent", [...new Set([from, ...recent()])].slice(0, RECENT).join(" "));
  const answer = post(action);
  posted = Promise.all([posted, answer]);
  show(form.dataset.then || from, "go");
  const [ok, message] = await answer;
  if (ok) {
    toast(message);
    return refresh();
  }
  if (action.words) refused.set(action.action + item, action.words);
  $("#refusals").append(Object.assign(document.createElement("p"), { textContent: message, className: "toast bad" }));
  $("#refusals").lastChild.dataset.item = item;
  if (!$("dialog[open]")) await show(from, "go").then(() => halt());
}

function filter() {
  clearTimeout(typing);
  typing = null;
  if ($("#filters")) show(`${location.pathname}?${new URLSearchParams(new FormData($("#filters")))}`, "stay");
}

// Do what a key is for here. False if it is left to the browser.
function press({ key, shiftKey, repeat }) {
  const focus = document.activeElement;
  if (key === "Enter" && !shiftKey && focus.matches("textarea")) {
    if (!repeat) focus.form.requestSubmit();
  } else if (focus.matches("#filters :is(input, select)") && ["Enter", "Escape"].includes(key)) {
    focus.blur();
    if (typing) filter();
  } else if ($("dialog[open]") || focus.matches("#filters :is(input, select)")) return false;
  else if (key === "Escape") $("#refusals").replaceChildren();
  else if (performance.now() < haltedUntil) halt();
  else if (moving()) halt("The page was still loading, so those keys did nothing.");
  else return !focus.matches("input") && shortcut(key, repeat);
  return true;
}

function shortcut(key, repeat) {
  const control = $(`[data-key="${CSS.escape(key)}"]`);
  const by = { j: 1, k: -1 }[key];
  if (control?.matches("input")) control.focus();
  else if (control) (!repeat || control.matches("a")) && control.click(); // A held key must not label unseen work.
  else if (key === "u" && recent().length) show(recent()[0], "go");
  else if (by && rows().length) rows()[Math.max(0, rows().indexOf(document.activeElement) + by)]?.focus();
  else if (/^\w$/.test(key)) halt(`The key ${key} does nothing here, so the keys right after it were dropped.`);
  else return false;
  return true;
}

addEventListener("click", (event) => {
  event.target.closest("#refusals p")?.remove();
  const control = event.target.closest("a[href], button");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  // The second half of a double click would land on the next item. Next and Previous are meant to be repeated.
  if (event.detail > 1 && !control.matches(".steps a")) return event.preventDefault();
  if (!control.matches("a, [data-opens], [data-closes]")) return;
  event.preventDefault();
  if (control.hash) $(control.hash).scrollIntoView();
  else if (control.matches("a")) show(control.getAttribute("href"), "stay" in control.dataset ? "stay" : "go");
  else if (control.dataset.opens) ask(document.getElementById(control.dataset.opens));
  else control.closest("dialog").close();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.words) form.words.value = form.words.value.trim(); // Blanks are no answer.
  if (form.dataset.action && form.reportValidity() && mayDecide()) act(form);
});

addEventListener("input", ({ target }) => {
  if (!target.matches("#filters *")) return;
  clearTimeout(typing);
  typing = setTimeout(filter, TYPING_MS);
});

addEventListener("keydown", (event) => {
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  const typed = [...event.key].length === 1 || ["Enter", "Escape"].includes(event.key);
  if (typed && press(event)) event.preventDefault();
});

addEventListener("popstate", () => show(address(), "back"));

history.scrollRestoration = "manual";
if ($(".locked")) await show(address(), "back");
else history.replaceState(null, "", $("#page").dataset.address);
loadAhead();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!document.hidden) await refresh();
}
