// Handles clicks and keys. The listeners are on the document, so content that is swapped in needs no setting up.

import "./drafts.js";
import "./poll.js";
import { applyFilter } from "./filter.js";
import { navigate, send } from "./forms.js";
import { followRuns } from "./live.js";
import { settle } from "./page.js";
import { openAfresh } from "./unsaved.js";
import { attribute } from "./values.js";

const CLICKS = {
  "button[type=button][data-api]": (button) => send(null, button),
  "[data-open]": (button) => openAfresh(document.getElementById(button.dataset.open)),
  "[data-close]": (button) => button.closest("dialog").close(),
  "[data-menu]": (button) => (button.ariaExpanded = String(button.ariaExpanded !== "true")),
  "[data-copy]": async (button) => {
    const box = button.form.querySelector("textarea");
    box.select(); // without HTTPS there is no clipboard, and the selection is the next best thing
    await navigator.clipboard?.writeText(box.value);
    if (navigator.clipboard) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  },
  "[data-theme-switch]": () => {
    const root = document.documentElement.dataset;
    const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.theme = isDark ? "light" : "dark";
    document.cookie = `sayso_theme=${root.theme}; path=/; max-age=31536000; samesite=lax`;
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  for (const [selector, act] of Object.entries(CLICKS)) if (button?.matches(selector)) act(button);
});

document.addEventListener("submit", (event) => {
  if (!attribute(event.target, "data-api")) return;
  event.preventDefault();
  send(event.target, event.submitter);
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-filter]")) applyFilter();
  if (target.matches("[data-navigate]")) navigate(target);
  const stale = target.closest("[data-stales]");
  if (stale) document.getElementById(stale.dataset.stales).replaceChildren();
});

document.addEventListener("settled", followRuns);
document.addEventListener("visibilitychange", followRuns);
settle(document);
