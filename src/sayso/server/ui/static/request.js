// Sends an action to the API with an idempotency key, so that sending it again never carries it out twice.

class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const UNANSWERED = "No answer came, so this may or may not have been done. Try again: it is never done twice.";
const SIGNED_OUT = "You are signed out, so this was not done. Sign in again in another tab, then try again here.";

const newKey = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16)).join("-");

// Tells two bodies apart without storing them, as they can hold passwords. This is 32-bit FNV-1a.
const checksum = (text) => [...text].reduce((sum, letter) => Math.imul(sum ^ letter.codePointAt(0), 16777619), 2166136261);

// An action keeps its key until its outcome has been shown, also over a reload. Each slot holds the key of one action.
function keyFor(slot, body) {
  const sum = checksum(body ?? "");
  const last = JSON.parse(sessionStorage.getItem(`key ${slot}`));
  const key = last?.sum === sum ? last.key : newKey();
  sessionStorage.setItem(`key ${slot}`, JSON.stringify({ sum, key }));
  return key;
}

// Call this once an action's outcome has been shown. The same request then counts as a new action.
export const forgetKey = (slot) => sessionStorage.removeItem(`key ${slot}`);

// `api` is "METHOD ADDRESS", and by default also the key's slot. Returns the answer, and whether that is the answer to
// an earlier attempt. Throws a RequestError.
export async function request(api, body, { slot = api, headers: moreHeaders = {} } = {}) {
  const [method, address] = api.split(" ");
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content, "Idempotency-Key": keyFor(slot, body), ...moreHeaders };
  if (body) headers["Content-Type"] = "application/json";
  let response, answer;
  try {
    response = await fetch(address, { method, headers, body });
    const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
    answer = await (isJson ? response.json() : response.text());
  } catch {
    throw new RequestError(UNANSWERED, 0);
  }
  const { ok, status } = response;
  if (ok) return { answer, isRepeat: response.headers.has("Idempotent-Replayed") };
  // The listed refusals come before the key is looked at, so they say nothing about an earlier attempt.
  if (status < 500 && ![401, 403, 408, 421, 429].includes(status)) forgetKey(slot);
  throw new RequestError(status === 401 ? SIGNED_OUT : answer.detail ?? (status < 500 ? `The server answered ${status}.` : UNANSWERED), status);
}
