// Streams the events of the latest runs on the page, to show text as it is written and changes without delay. An event
// only triggers a refresh, as the server renders all HTML. poll.js polls for the other runs.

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
  const isRunning = (element) => element.dataset.status === "running";
  const all = document.hidden ? [] : [...document.querySelectorAll("[data-live]")];
  const live = all.sort((a, b) => isRunning(a) - isRunning(b)).slice(-MOST_STREAMS);
  for (const [id, stream] of streams) {
    if (live.some((element) => element.id === id)) paint(id, stream);
    else if (streams.delete(id)) stream.source.close();
  }
  for (const { id, dataset } of live) if (!streams.has(id)) streams.set(id, open(id, dataset.live));
}
