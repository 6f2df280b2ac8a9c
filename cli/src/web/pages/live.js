// Keeps a page fresh by fetching it again and changing only what differs, so selection, scroll and focus stay.
"use strict";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");

// A row is known by what it links to, since rows come and go above it.
function identity(node) {
  const link = node.nodeName === "TR" ? node.querySelector("a") : node.nodeName === "A" ? node : null;
  return `${node.nodeName} ${link?.getAttribute("href") ?? ""}`;
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    // Appending leaves a selection in a growing log as it is.
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  updateChildren(old, fresh);
}

function updateChildren(old, fresh) {
  const unmatched = new Map();
  for (const child of old.childNodes) {
    if (!unmatched.has(identity(child))) unmatched.set(identity(child), []);
    unmatched.get(identity(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [unmatched.get(identity(child))?.shift(), child]);
  for (const child of [...unmatched.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const [match, child] of pairs) {
    if (match) update(match, child);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? child, next);
  }
}

async function refresh() {
  const response = await fetch(location.pathname + location.search, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const focused = document.activeElement;
  // A log follows its end, unless the reader has scrolled up.
  const scrolledUp = logs().filter((log) => log.scrollTop + log.clientHeight < log.scrollHeight - 4);
  for (const part of fresh.querySelectorAll(":scope > [id]")) {
    const old = document.getElementById(part.id);
    if (old) update(old, part);
  }
  for (const log of logs()) if (!scrolledUp.includes(log)) log.scrollTo(0, log.scrollHeight);
  if (document.activeElement !== focused && focused.href) {
    // Its row has moved, as from the queue to the finished jobs.
    [...main.querySelectorAll("a")].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
}

function logs() {
  return [...main.querySelectorAll(".log")];
}

async function follow() {
  while (main.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (document.hidden) continue;
    stale.textContent = await refresh().then(() => "", () => "The server does not answer, so this page is stale.");
  }
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
for (const log of logs()) log.scrollTo(0, log.scrollHeight);
follow();
