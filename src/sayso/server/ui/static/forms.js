// Sends a form or a button to the API. A submitting button's attributes override its form's.
//
//   data-api      METHOD ADDRESS
//   data-body     A button's JSON. A form sends its controls (see values.js).
//   data-version  The version that the page showed. If someone has changed the thing since, nothing is saved.
//   data-new      The thing must not exist yet.
//   data-confirm  Ask this first.
//   data-again    Ask this before a form sends again what it has just sent.
//   data-go       Afterwards go here. A {name} is filled from the answer, also in data-show.
//   data-show     Afterwards fetch this, for data-into (an id). Without it, data-into gets the answer.
//   data-reveal   Afterwards show the answer's token in this dialog.
//   data-done     Afterwards say this. With none of the three above, the page is brought up to date.

import { steadily } from "./cards.js";
import "./lists.js";
import { load, parse, refresh, settle, toast } from "./page.js";
import { forgetKey, request } from "./request.js";
import { beginSaving, hasUnsaved, rebase } from "./unsaved.js";
import { attribute, bodyOf, within } from "./values.js";

const STALE = 412;
const UNANSWERED = 0;
const REPEAT = "This had been sent before. It was done only once.";
const DISCARD = "What you typed on this page is not saved, and will be lost.";
const busy = new WeakSet();
const lastSent = new WeakMap();

const filled = (address, values) => address.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name]));
const regionOf = (button) => button.closest("[data-src], #settings")?.id ?? "main";

let lastAnswer;

async function confirmed(question) {
  await lastAnswer; // the previous question's close event comes a moment late, and must not answer this question
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  lastAnswer = new Promise((done) => dialog.addEventListener("close", () => done(dialog.returnValue === "yes"), { once: true }));
  return lastAnswer;
}

// Goes to the address that was chosen in a select. Until the new page loads, the select names the present page.
export async function navigate(select) {
  const address = select.value;
  select.selectedIndex = Math.max(0, [...select.options].findIndex((each) => each.defaultSelected));
  if (!hasUnsaved(document.body) || (await confirmed(DISCARD))) location.assign(address);
}

function place(id, page) {
  const target = document.getElementById(id);
  steadily(() => target.replaceChildren(...page.body.children));
  settle(target);
}

async function follow(option, form, button, answer) {
  if (option("go")) return location.assign(filled(option("go"), answer));
  if (option("show")) return place(option("into"), await load(filled(option("show"), answer)));
  if (option("into")) return place(option("into"), parse(answer));
  button.closest("dialog")?.close();
  if (option("reveal")) {
    const dialog = document.getElementById(option("reveal"));
    dialog.querySelector("textarea").value = answer.token;
    dialog.showModal();
  }
  await refresh(regionOf(button));
  if (option("done")) toast(option("done"));
}

function complain(form, button, text) {
  if (!form?.checkVisibility()) return toast(text, true);
  const problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: text });
  (button.closest(".buttons") ?? button).insertAdjacentElement(button.closest(".buttons") ? "beforebegin" : "afterend", problem);
  problem.scrollIntoView({ block: "nearest" });
}

// Shows what the other person saved, with this person's own changes on top, for them to check and save again.
async function showNewer(form, button, text) {
  const api = form && attribute(form, "data-api");
  if (form) rebase(form);
  const isFresh = await refresh(regionOf(button)).then(() => true, () => false);
  const fresh = form && isFresh && within(document.body, "form[data-api]").find((each) => attribute(each, "data-api") === api);
  if (!fresh) return toast(text, true);
  const advice = "The form now shows the new values, with your changes on top. Check it, and save again.";
  complain(fresh, within(fresh, "button:not([type=button])")[0], `${text} ${advice}`);
}

// The switch may have moved. The page fetches its real position as soon as the server answers again.
function recheckSwitch(button) {
  document.getElementById(regionOf(button)).dataset.poll = "";
  toast(`No answer came, so ${button.ariaLabel} may be on or off. Its switch shows which once the server answers.`, true);
}

function preconditions(option) {
  if (option("version")) return { "If-Match": `"${option("version")}"` };
  return typeof option("new") === "string" ? { "If-None-Match": "*" } : {};
}

async function act(option, form, button) {
  const api = filled(option("api"), form ? Object.fromEntries(new FormData(form)) : {});
  const body = form ? bodyOf(form) : option("body");
  if (body === null && form) throw new Error("Nothing has been changed, so there is nothing to save.");
  const question = option("again") && lastSent.get(form) === body ? option("again") : option("confirm");
  if (question && !(await confirmed(question))) return;
  button.ariaBusy = "true";
  const markSaved = form && beginSaving(form);
  if (form) lastSent.delete(form);
  if (option("show")) steadily(() => document.getElementById(option("into")).replaceChildren()); // clear the previous result
  const { answer, isRepeat } = await request(api, body, { headers: preconditions(option) });
  if (!option("into")) markSaved?.();
  if (!option("into") && button.closest("form")) rebase(button.closest("form"));
  await follow(option, form, button, answer).catch(() => {
    throw new Error("It was done, but the page could not be brought up to date. Reload it.");
  });
  forgetKey(api);
  if (form) lastSent.set(form, body);
  if (isRepeat) toast(REPEAT);
}

export async function send(form, button) {
  const option = (name) => attribute(button, `data-${name}`) ?? (form && attribute(form, `data-${name}`));
  if (busy.has(form ?? button)) return;
  busy.add(form ?? button);
  if (form) within(form, "p.problem[role=alert]").forEach((problem) => problem.remove());
  try {
    await act(option, form, button);
  } catch (error) {
    if (error.status === STALE && option("version")) await showNewer(form, button, error.message);
    else if (error.status === UNANSWERED && button.role === "switch") recheckSwitch(button);
    else complain(form, button, error.message);
  } finally {
    busy.delete(form ?? button);
    button.ariaBusy = null;
  }
}

// Ignore the second click of a double click. The first may have finished and moved another button under the pointer.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail < 2 || !(button?.matches("[data-api]") || (button?.form && button.type === "submit"))) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, true);
