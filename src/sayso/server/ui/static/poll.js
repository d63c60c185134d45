// Polls the server to keep the page up to date, and shows a notice when that fails.
//
//   data-follows  RUN:SEQ for each run that the element shows. It is fetched again when one of them changes.
//   data-poll     The element is fetched again at every poll.

import { steadily } from "./cards.js";
import { refresh, showWaiting } from "./page.js";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;
const MOST_RUNS = 100;
const meta = (name) => document.querySelector(`meta[name=${name}]`);
const followed = (element) => element.dataset.follows.split(" ");
let isPolling = false;

function showConnection(state) {
  steadily(() => {
    for (const notice of document.querySelectorAll("#connection > *")) notice.hidden = notice.dataset.when !== state;
  });
  const back = new URLSearchParams({ next: location.pathname + location.search });
  document.querySelector("#connection a").href = `/sign-in?${back}`;
}

async function poll() {
  const parts = [...document.querySelectorAll("[data-follows]")];
  const runs = [...new Set(parts.flatMap(followed))].slice(-MOST_RUNS);
  const query = new URLSearchParams(runs.map((run) => ["run", run]));
  const response = await fetch(`/poll?${query}`, { redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.type === "opaqueredirect") return "signed-out";
  if (!response.ok) return "lost";
  const polled = await response.json();
  if (polled.user !== meta("user").content) return location.reload(); // or a click would act in another user's name
  meta("csrf").content = polled.csrf;
  showWaiting(polled.waiting ? polled.waiting.toLocaleString("en") : "");
  const stale = parts.filter((part) => part.isConnected && followed(part).some((run) => polled.stale.includes(run)));
  const refreshed = Promise.all([...stale, ...document.querySelectorAll("[data-poll]")].map((part) => refresh(part.id)));
  return Promise.race([refreshed, new Promise((done) => setTimeout(done, TIMEOUT_MS, "lost"))]);
}

async function keepUp() {
  if (isPolling || document.hidden || !document.getElementById("connection")) return;
  isPolling = true;
  showConnection(await poll().catch(() => "lost"));
  isPolling = false;
}

setInterval(keepUp, INTERVAL_MS);
document.addEventListener("visibilitychange", keepUp);
addEventListener("online", keepUp);
