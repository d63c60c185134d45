// Sends an action to the API with an idempotency key, so that sending it again never carries it out twice.

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const UNANSWERED = "No answer came, so this may or may not have been done. Try again: it is never done twice.";
const SIGNED_OUT = "You are signed out, so this was not done. Sign in again in another tab, then try again here.";

export const newKey = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16)).join("-");

// Tells two bodies apart without keeping either: they can hold passwords. This is 32-bit FNV-1a.
const checksum = (text) => [...text].reduce((sum, letter) => Math.imul(sum ^ letter.codePointAt(0), 16777619), 2166136261);

// An action keeps its key until its outcome has been shown, also over a reload. `forgetKey` says that it has.
function keyFor(api, body) {
  const [slot, sum] = [`key ${api}`, checksum(body ?? "")];
  const last = JSON.parse(sessionStorage.getItem(slot));
  const key = last?.sum === sum ? last.key : newKey();
  sessionStorage.setItem(slot, JSON.stringify({ sum, key }));
  return key;
}

export const forgetKey = (api) => sessionStorage.removeItem(`key ${api}`);

// `api` is "METHOD ADDRESS". Gives the answer, and whether it is that of an earlier attempt. Throws a Refusal.
export async function request(api, body, moreHeaders = {}) {
  const [method, address] = api.split(" ");
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content, "Idempotency-Key": keyFor(api, body), ...moreHeaders };
  if (body) headers["Content-Type"] = "application/json";
  let response, answer;
  try {
    response = await fetch(address, { method, headers, body });
    const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
    answer = await (isJson ? response.json() : response.text());
  } catch {
    throw new Refusal(UNANSWERED, 0);
  }
  const { ok, status } = response;
  if (ok) return { answer, isRepeat: response.headers.has("Idempotent-Replayed") };
  // These refusals come before the key is looked at, so they say nothing about an earlier attempt.
  if (status < 500 && ![401, 403, 408, 421, 429].includes(status)) forgetKey(api);
  throw new Refusal(status === 401 ? SIGNED_OUT : answer.detail ?? (status < 500 ? `The server answered ${status}.` : UNANSWERED), status);
}
