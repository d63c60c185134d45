// Follows the runs on the page. An event only says that there is news: the server renders it.

import { keepingEnd, refresh } from "./page.js";

const KINDS = "run_moved prompted replied requested asked decided started ended linked flagged marked noted".split(" ");
const MOST_STREAMS = 2; // a browser has six connections to one server, for all its tabs
const streams = new Map();

function open(id, run) {
  const stream = { source: new EventSource(`/api/v1/runs/${run}/events`), draft: "", busy: false, seen: 0 };
  const shownSeq = () => Number(document.getElementById(id)?.dataset.seq ?? Infinity);
  async function catchUp() {
    if (stream.busy) return;
    stream.busy = true;
    while (stream.seen > shownSeq()) await refresh(id).catch(() => new Promise((done) => setTimeout(done, 2000)));
    stream.busy = false;
  }
  stream.source.addEventListener("text", (event) => {
    stream.draft += JSON.parse(event.data).text;
    paint(id, stream);
  });
  for (const kind of KINDS) {
    stream.source.addEventListener(kind, (event) => {
      if (kind === "replied") stream.draft = "";
      stream.seen = Number(event.lastEventId);
      catchUp();
    });
  }
  return stream;
}

function paint(id, stream) {
  const draft = document.querySelector(`#${id} .draft`);
  if (draft) keepingEnd(() => (draft.textContent = stream.draft));
}

export function followRuns() {
  const live = document.hidden ? [] : [...document.querySelectorAll("[data-live]")].slice(-MOST_STREAMS);
  for (const [id, stream] of streams) {
    if (live.some((element) => element.id === id)) paint(id, stream);
    else if (streams.delete(id)) stream.source.close();
  }
  for (const { id, dataset } of live) if (!streams.has(id)) streams.set(id, open(id, dataset.live));
}

// An inbox must not shift under a pointer that is about to approve something.
export function poll() {
  for (const { id } of document.hidden ? [] : document.querySelectorAll("[data-poll]")) {
    const isNews = (old, fresh) =>
      old.dataset.poll !== fresh.dataset.poll && !old.querySelector("dialog[open], .decision:hover");
    refresh(id, isNews).catch(() => {});
  }
}
