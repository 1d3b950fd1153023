// Keeps pages live, and gives every control a key. All markup comes from the server, which escapes it.

const POLL_MS = 1000;
const TYPING_MS = 200;
const TOAST_MS = 3000;
const READING_MS = 70; // For each character.
const HALT_MS = 700; // Keys that follow a failed one this closely were typed before it was seen to fail.

const $ = (selector, within = document) => within.querySelector(selector);
const address = () => location.pathname + location.search;

const token = new URLSearchParams(location.search).get("token");
if (token && !$(".locked")) localStorage.setItem("token", token);
const authorization = () => ({ Authorization: `Bearer ${localStorage.getItem("token")}` });

let latest = 0; // Only the answer to the latest request is shown.
let moving = false; // Until the next page is up, keys would act on the one that the person has left.
let typedAhead = []; // The keys that wait for that page.
let haltedUntil = 0;
let typing, toasting;

// Nodes of one kind are paired in order. An id makes a row its own kind, so that it is found wherever it moves.
const kind = (node) => node.id || node.nodeName + (node.classList?.[0] ?? "");

// Make `old` equal to `fresh` in place, so that focus, scroll, selection and open folds survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old === document.activeElement && old.matches("select")) return;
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

function refresh(page) {
  const at = rows().indexOf(document.activeElement);
  morph($("#page"), page);
  // If the focused row has left the list, the one in its place takes over.
  if (at >= 0 && document.activeElement === document.body) (rows()[at] ?? rows().at(-1))?.focus({ preventScroll: true });
}

// `how` is "refresh" (the same page, if the store changed), "stay" (in place), "go" or "back".
async function show(url, how) {
  const mine = ++latest;
  if (how === "go") clearTimeout(typing);
  const revision = how === "refresh" ? ($("#page").dataset.revision ?? "") : "";
  moving = how !== "refresh";
  let text, ok;
  try {
    const response = await fetch(url, { headers: { ...authorization(), "X-Revision": revision } });
    [text, ok] = [await response.text(), response.ok];
  } catch {}
  $("#offline").hidden = text !== undefined;
  if (mine !== latest) return;
  moving = false;
  // A decision is about what was on the page when its dialog opened.
  if (text && !(how === "refresh" && $("dialog[open]"))) draw(text, url, how);
  if (how !== "refresh" && !ok) halt();
  while (!moving && typedAhead.length) replay(typedAhead.shift());
}

function draw(text, url, how) {
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const page = $("#page", fresh);
  if (!page) return toast(text, true);
  document.title = fresh.title;
  const there = page.dataset.address ?? url;
  history[how === "go" && there !== address() ? "pushState" : "replaceState"](null, "", there);
  if (how === "refresh" || how === "stay") return refresh(page);
  $("#page").replaceWith(page);
  if (how === "go") scrollTo(0, 0);
  const current = $("#queue [aria-current=true]");
  if (!current) return;
  $("aside").scrollTop = current.offsetTop - innerHeight / 2;
  $("#queue").scrollLeft = current.offsetLeft - innerWidth / 3;
}

function toast(message, bad) {
  Object.assign($("#toast"), { textContent: message, hidden: false }).classList.toggle("bad", bad);
  clearTimeout(toasting);
  toasting = setTimeout(() => ($("#toast").hidden = true), TOAST_MS + READING_MS * message.length);
}

async function act(form) {
  const body = JSON.stringify({ ...Object.fromEntries(new FormData(form)), ...JSON.parse(form.dataset.action) });
  let ok = false;
  let message = "The server did not answer, so this may not have been recorded.";
  latest++;
  moving = true;
  try {
    const response = await fetch("/act", { method: "POST", headers: authorization(), body });
    message = response.status === 403 ? "The token has changed. Open the new address." : await response.text();
    ok = response.ok;
  } catch {}
  moving = false;
  if (!ok) halt();
  const alert = $("[role=alert]", form);
  // A refusal leaves the dialog open, so that what was typed is not lost.
  if (!ok && alert) return Object.assign(alert, { textContent: message, hidden: false });
  toast(message, !ok);
  if (!ok) return show(address(), "refresh");
  form.closest("dialog")?.close();
  await show(form.dataset.then || address(), "go");
}

// Something failed, so the keys that were typed after it no longer mean what the person meant.
function halt(message) {
  typedAhead = [];
  haltedUntil = performance.now() + HALT_MS;
  if (message) toast(message, true);
}

function filter() {
  const url = new URL(location);
  url.searchParams.delete("after");
  for (const { name, value } of document.querySelectorAll("[data-filter]")) url.searchParams.set(name, value);
  clearTimeout(typing);
  typing = null;
  if ($("[data-filter]")) show(url, "stay");
}

// Do what a key is for here. False if it is left to the browser.
function press({ key, shiftKey, repeat }) {
  const focus = document.activeElement;
  if (key === "Enter" && !shiftKey && focus.matches("textarea")) {
    if (!repeat) focus.form.requestSubmit();
  } else if (focus.matches("input[data-filter]") && ["Enter", "Escape"].includes(key)) {
    focus.blur();
    if (typing) filter();
  } else return !$("dialog[open]") && !focus.matches("input, select, textarea") && shortcut(key, repeat);
  return true;
}

function shortcut(key, repeat) {
  const control = $(`[data-key="${CSS.escape(key)}"]`);
  const by = { j: 1, k: -1 }[key];
  if (control?.matches("input")) control.focus();
  else if (control) (!repeat || control.matches("a")) && control.click(); // A held key must not label unseen work.
  else if (by && rows().length) rows()[Math.max(0, rows().indexOf(document.activeElement) + by)]?.focus();
  else if (/^\w$/.test(key)) halt(`The key ${key} does nothing here, so the keys right after it were dropped.`);
  else return false;
  return true;
}

// The browser has not seen this key, so its part is done here too.
function replay(event) {
  const focus = document.activeElement;
  if (press(event)) return;
  if (event.key === "Escape") $("dialog[open]")?.close();
  else if (event.key === "Enter" && !focus.matches("textarea")) focus.matches("input") ? focus.form?.requestSubmit() : focus.click();
  else if (event.key === "Backspace") document.execCommand("delete");
  else document.execCommand("insertText", false, event.key === "Enter" ? "\n" : event.key);
}

addEventListener("click", (event) => {
  const control = event.target.closest("a[href], [data-opens], [data-closes]");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (control.hash) $(control.hash).scrollIntoView();
  else if (control.matches("a")) show(control.href, "stay" in control.dataset ? "stay" : "go");
  else if (!control.dataset.opens) control.closest("dialog").close();
  else if (!moving) document.getElementById(control.dataset.opens).showModal();
});

addEventListener("submit", (event) => {
  event.preventDefault();
  if (!moving) act(event.target);
});

addEventListener("input", ({ target }) => {
  if (!target.matches("[data-filter]")) return;
  clearTimeout(typing);
  typing = setTimeout(filter, TYPING_MS);
});

addEventListener("keydown", (event) => {
  if (event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  const typed = [...event.key].length === 1 || ["Enter", "Escape", "Backspace"].includes(event.key);
  if (!typed) return;
  if (performance.now() < haltedUntil && event.key !== "Escape") {
    event.preventDefault();
    halt(); // Until the typing stops, since the letters of a note are keys too.
  } else if (moving && !event.target.matches("[data-filter]")) {
    event.preventDefault();
    if (!event.repeat) typedAhead.push(event);
  } else if (press(event)) event.preventDefault();
});

addEventListener("popstate", () => show(address(), "back"));

if ($(".locked")) await show(address(), "back");
else history.replaceState(null, "", $("#page").dataset.address);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!moving && !document.hidden && !$("dialog[open]")) await show(address(), "refresh");
}
