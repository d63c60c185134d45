// Polls the server to keep the page up to date, and shows a notice when that fails.
//
//   data-follows  RUN:SEQ for each run that the element shows. It is fetched again when one of them changes.
//   data-poll     The element is fetched again at every poll.

import { steadily } from "./cards.js";
import { refresh, showWaiting } from "./page.js";

const BEAT_MS = 2000;
const PATIENCE_MS = 8000;
const MOST_RUNS = 100;
const meta = (name) => document.querySelector(`meta[name=${name}]`);
const followed = (element) => element.dataset.follows.split(" ");
let isBeating = false;

function showConnection(state) {
  steadily(() => {
    for (const notice of document.querySelectorAll("#connection > *")) notice.hidden = notice.dataset.when !== state;
  });
  const back = new URLSearchParams({ next: location.pathname + location.search });
  document.querySelector("#connection a").href = `/sign-in?${back}`;
}

async function beat() {
  const parts = [...document.querySelectorAll("[data-follows]")];
  const runs = [...new Set(parts.flatMap(followed))].slice(-MOST_RUNS);
  const query = new URLSearchParams(runs.map((run) => ["run", run]));
  const response = await fetch(`/pulse?${query}`, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.type === "opaqueredirect") return "signed-out";
  if (!response.ok) return "lost";
  const pulse = await response.json();
  if (pulse.user !== meta("user").content) return location.reload(); // or a click would act in another user's name
  meta("csrf").content = pulse.csrf;
  showWaiting(pulse.waiting ? pulse.waiting.toLocaleString("en") : "");
  const stale = parts.filter((part) => part.isConnected && followed(part).some((run) => pulse.stale.includes(run)));
  const refreshed = Promise.all([...stale, ...document.querySelectorAll("[data-poll]")].map((part) => refresh(part.id)));
  return Promise.race([refreshed, new Promise((done) => setTimeout(done, PATIENCE_MS, "lost"))]);
}

async function keepUp() {
  if (isBeating || document.hidden || !document.getElementById("connection")) return;
  isBeating = true;
  showConnection(await beat().catch(() => "lost"));
  isBeating = false;
}

setInterval(keepUp, BEAT_MS);
document.addEventListener("visibilitychange", keepUp);
addEventListener("online", keepUp);
