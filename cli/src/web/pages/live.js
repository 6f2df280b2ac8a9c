// Keeps a page fresh by fetching it again and swapping the parts that changed.
"use strict";

const INTERVAL_MS = 2000;
const main = document.querySelector("main");
const stale = document.getElementById("stale");

function swap(old, fresh) {
  const focusable = (part) => [...part.querySelectorAll("a[href], button, select, [tabindex]")];
  const focused = focusable(old).indexOf(document.activeElement);
  const log = old.querySelector(".log");
  // A log follows its end, unless the reader has scrolled up.
  const top = log && log.scrollTop + log.clientHeight < log.scrollHeight - 4 ? log.scrollTop : Number.MAX_SAFE_INTEGER;
  old.replaceWith(fresh);
  const freshLog = fresh.querySelector(".log");
  freshLog?.scrollTo(0, Math.min(top, freshLog.scrollHeight));
  focusable(fresh)[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.pathname + location.search);
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  for (const part of fresh.querySelectorAll(":scope > [id]")) {
    const old = document.getElementById(part.id);
    if (old && !old.isEqualNode(part) && !(getSelection().toString() && getSelection().containsNode(old, true))) swap(old, part);
  }
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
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
for (const log of document.querySelectorAll(".log")) log.scrollTo(0, log.scrollHeight);
follow();
