// The chat's composer. A message leaves the text box at once, so that typing can continue, and waits in an outbox until
// the server has confirmed it. The outbox survives a reload, and is sent in order, one message at a time.

import { keepDraft, recall, remember } from "./drafts.js";
import { keepingEnd, load, refresh, settle } from "./page.js";
import { forgetKey, request } from "./request.js";

const composer = document.querySelector(".composer");
const box = composer.querySelector("textarea");
const { agent, conversation } = composer.dataset;
const [turns, unsent] = ["turns", "outbox"].map((id) => document.getElementById(id));
const outboxName = `outbox ${agent} ${conversation}`;
const outbox = recall(outboxName) ?? [];
let isSending = false;

function showOutbox() {
  remember(outboxName, outbox);
  const bubble = ({ text }) => Object.assign(document.createElement("p"), { className: "said mine", textContent: text });
  keepingEnd(() => {
    unsent.hidden = !outbox.length;
    unsent.dataset.state = isSending ? "sending" : "stuck";
    unsent.querySelector("div").replaceChildren(...outbox.map(bubble));
  });
}

const showProblem = (text) => keepingEnd(() => (composer.querySelector(".problem").textContent = text));

function type(text) {
  box.value = text;
  keepDraft(box);
}

// Returns a typed answer as JSON that fits the control on the question's card.
function answerOf(card, text) {
  const control = card.querySelector("form").elements.result;
  const kind = control?.closest("[data-in]") ? undefined : control?.dataset.kind;
  if (kind === "text") return JSON.stringify(text);
  if (kind === "number" && /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text.trim())) return text.trim();
  if (kind !== "choice") throw new Error("Answer the question in its form above, or decline it.");
  const choices = [...control.options].filter((option) => option.value);
  const typed = text.trim();
  const chosen = choices.find(({ text }) => text === typed) ?? choices.find(({ text }) => text.toLowerCase() === typed.toLowerCase());
  if (!chosen) throw new Error(`Answer with one of these, or decline the question: ${choices.map(({ text }) => text).join(", ")}.`);
  return chosen.value;
}

// While a question waits, a message answers it. Otherwise it starts a run.
function messageOf(text) {
  const question = [...turns.querySelectorAll("[data-card=question]")].at(-1);
  if (!question) return { api: `POST /api/v1/agents/${agent}/runs`, body: JSON.stringify({ prompt: text, conversation }) };
  const body = `{"version":${question.querySelector("[name=version]").value},"result":${answerOf(question, text)}}`;
  return { api: `POST /api/v1/calls/${question.id}/submit`, body, turn: question.closest(".turn").id };
}

async function showTurn(run) {
  if (document.getElementById(run)) return refresh(run);
  const turn = (await load(`/runs/${run}/turn`)).getElementById(run);
  keepingEnd(() => {
    turns.querySelector(".empty")?.remove();
    unsent.before(turn);
  });
  settle(turn);
  refresh("conversations").catch(() => {}); // poll.js reports a lost connection
}

async function deliver(message) {
  const mayHaveArrived = message.mayHaveArrived;
  message.mayHaveArrived = true;
  showOutbox();
  try {
    const { answer } = await request(message.api, message.body, { slot: outboxName });
    await showTurn(message.turn ?? answer.id);
    outbox.shift();
    forgetKey(outboxName);
  } catch (error) {
    const wasRefused = error.status >= 400 && error.status < 500 && !mayHaveArrived;
    if (wasRefused) type([outbox.shift().text, box.value].filter(Boolean).join("\n"));
    throw error;
  }
}

async function flush() {
  if (isSending) return showOutbox();
  isSending = true;
  try {
    while (outbox.length) await deliver(outbox[0]);
  } catch (error) {
    showProblem(error.message);
  }
  isSending = false;
  showOutbox();
}

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = box.value;
  showProblem("");
  try {
    const isRetyped = outbox.some((message) => message.text.trim() === text.trim());
    if (text.trim() && !isRetyped) outbox.push({ ...messageOf(text), text });
  } catch (error) {
    return showProblem(error.message);
  }
  type("");
  turns.scrollTop = turns.scrollHeight;
  flush();
});

box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

// Put the conversation in the address as soon as typing starts, so that a reload or a new sign-in returns to it.
box.addEventListener("input", () => {
  const query = `?${new URLSearchParams({ conversation })}`;
  if (location.search !== query) history.replaceState(null, "", query);
});

unsent.querySelector("[data-retry]").addEventListener("click", () => (showProblem(""), flush()));
unsent.querySelector("[data-discard]").addEventListener("click", () => {
  outbox.length = 0;
  forgetKey(outboxName);
  showProblem("");
  showOutbox();
});

showOutbox();
turns.scrollTop = turns.scrollHeight;
