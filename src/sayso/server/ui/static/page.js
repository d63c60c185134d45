// Puts fresh HTML from the server into the page.

import { carryCards, isUnchanged, pauseAll, steadily } from "./cards.js";
import { applyFilter } from "./filter.js";
import { localizeTimes } from "./times.js";
import { carryUnsaved } from "./unsaved.js";

let toastTimer;

export function toast(text, isProblem = false) {
  const box = document.getElementById("toast");
  box.textContent = text;
  box.className = isProblem ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), isProblem ? 10000 : 3500);
}

// A toast may cover a button, so a click dismisses it.
document.getElementById("toast")?.addEventListener("click", () => {
  toast("");
  pauseAll();
});

// Sets up new content: applies the reader's time zone and the filter, and opens streams for its runs.
export function settle(root) {
  localizeTimes(root);
  applyFilter();
  document.dispatchEvent(new Event("settled"));
}

export const showWaiting = (count) => document.querySelectorAll("[data-badge]").forEach((badge) => (badge.textContent = count));

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export async function load(address) {
  const response = await fetch(address);
  if (response.redirected) location.reload(); // signed out meanwhile
  if (!response.ok) throw new Error("The page could not be brought up to date. Reload it.");
  const page = parse(await response.text());
  const csrf = page.querySelector("meta[name=csrf]");
  if (csrf) document.querySelector("meta[name=csrf]").content = csrf.content;
  const waiting = page.querySelector("meta[name=waiting]");
  if (waiting) showWaiting(waiting.content);
  return page;
}

// Keeps a chat at its end, unless the reader has scrolled up.
export function keepingEnd(change) {
  const turns = document.getElementById("turns");
  const atEnd = turns && turns.scrollHeight - turns.scrollTop - turns.clientHeight < 80;
  steadily(() => {
    change();
    if (atEnd) turns.scrollTop = turns.scrollHeight;
  });
}

// Replaces an element. The focus, the filter, unsaved changes and the cards that still wait all stay.
function swap(old, fresh) {
  if (isUnchanged(old, fresh)) return;
  const focused = document.activeElement;
  const hadFocus = old.contains(focused);
  const focusedCard = focused.closest("[data-card]")?.id;
  if (fresh.dataset.outcome && old.querySelector("dialog[open]")) toast(fresh.dataset.outcome);
  keepingEnd(() => {
    carryUnsaved(old, fresh);
    carryCards(old, fresh);
    const filter = old.querySelector("[data-filter]");
    if (filter) fresh.querySelector("[data-filter]")?.replaceWith(filter);
    old.replaceWith(fresh);
  });
  for (const dialog of fresh.querySelectorAll("dialog[open]")) {
    dialog.close(); // a dialog that was moved is no longer modal
    dialog.showModal();
  }
  const successors = [focused.id, focusedCard, "main"].map((id) => document.getElementById(id));
  const again = focused.isConnected ? focused : successors.find(Boolean);
  if (hadFocus) again.focus({ preventScroll: true });
  settle(fresh);
}

const latest = new Map();

// Fetches an element again, by its id. Of two requests that overlap, the later one counts.
export async function refresh(id) {
  const address = document.getElementById(id)?.dataset.src ?? location.href;
  const request = load(address);
  latest.set(id, request);
  const page = await request;
  const [old, fresh] = [document, page].map((each) => each.getElementById(id));
  if (latest.get(id) !== request || !old || !fresh) return;
  swap(old, fresh);
}
