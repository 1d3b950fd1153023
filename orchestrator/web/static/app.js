// Keeps pages live, and gives every control a key. All markup comes from the server, which escapes it.

const POLL_MS = 1000;
const TYPING_MS = 200;
const TOAST_MS = 3000;
const READING_MS = 70; // For each character.

const $ = (selector, within = document) => within.querySelector(selector);
const address = () => location.pathname + location.search;

const token = new URLSearchParams(location.search).get("token");
if (token && !$(".locked")) localStorage.setItem("token", token);
const authorization = () => ({ Authorization: `Bearer ${localStorage.getItem("token")}` });

let latest = 0; // Only the answer to the latest request is shown.
let moving = false; // Until the next page is up, keys would act on the one that the person has left.
let typing, toasting;

// Make `old` equal to `fresh` in place, so that focus, scroll, selection and open folds survive.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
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
  const [had, has] = [[...old.childNodes], [...fresh.childNodes]];
  has.forEach((child, at) => (had[at] ? morph(had[at], child) : old.append(child)));
  had.slice(has.length).forEach((child) => child.remove());
}

// `how` is "refresh" (the same page, if the store changed), "stay" (in place), "go" or "back".
async function show(url, how) {
  const mine = ++latest;
  const revision = how === "refresh" ? ($("#page").dataset.revision ?? "") : "";
  moving = how !== "refresh";
  let text;
  try {
    text = await (await fetch(url, { headers: { ...authorization(), "X-Revision": revision } })).text();
  } catch {}
  $("#offline").hidden = text !== undefined;
  if (mine !== latest) return;
  moving = false;
  // A decision is about what was on the page when its dialog opened.
  if (!text || (how === "refresh" && $("dialog[open]"))) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const page = $("#page", fresh);
  if (!page) return toast(text, true);
  document.title = fresh.title;
  const there = page.dataset.address ?? url;
  history[how === "go" && there !== address() ? "pushState" : "replaceState"](null, "", there);
  if (how === "refresh" || how === "stay") return morph($("#page"), page);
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
  const alert = $("[role=alert]", form);
  // A refusal leaves the dialog open, so that what was typed is not lost.
  if (!ok && alert) return Object.assign(alert, { textContent: message, hidden: false });
  toast(message, !ok);
  if (!ok) return;
  form.closest("dialog")?.close();
  await show(form.dataset.then || address(), "go");
}

function step(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + by)]?.focus();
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
  const url = new URL(location);
  url.searchParams.delete("after");
  for (const { name, value } of document.querySelectorAll("[data-filter]")) url.searchParams.set(name, value);
  clearTimeout(typing);
  typing = setTimeout(() => url.pathname === location.pathname && show(url, "stay"), TYPING_MS);
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (key === "Enter" && !event.shiftKey && target.matches("textarea")) {
    event.preventDefault();
    return event.repeat || target.form.requestSubmit();
  }
  if (target.matches("[data-filter]") && ["Enter", "Escape"].includes(key)) return target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (moving || $("dialog[open]") || target.matches("input, select, textarea")) return;
  const control = $(`[data-key="${CSS.escape(key)}"]`);
  if (control) {
    event.preventDefault();
    if (control.matches("input")) control.focus();
    else if (!event.repeat || control.matches("a")) control.click(); // A held key must not label unseen work.
  } else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
});

addEventListener("popstate", () => show(address(), "back"));

if ($(".locked")) await show(address(), "back");
else history.replaceState(null, "", $("#page").dataset.address);
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  if (!moving && !document.hidden && !$("dialog[open]")) await show(address(), "refresh");
}
