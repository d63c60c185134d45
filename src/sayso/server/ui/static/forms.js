// Sends a form or a button to the API. A submitting button's attributes go before its form's.
//
//   data-api      METHOD ADDRESS
//   data-body     A button's JSON. A form sends its controls (see values.js).
//   data-confirm  Ask this first.
//   data-go       Afterwards go here. A {name} is filled from the answer, also in data-show.
//   data-show     Afterwards fetch this, for data-into (an id) or data-append. Without it, data-into gets the answer.
//   data-reveal   Afterwards show the answer's token in this dialog.
//   data-done     Afterwards say this. With none of the three above, the page is brought up to date.

import { load, parse, refresh, settle, toast } from "./page.js";
import { attribute, bodyOf, within } from "./values.js";

const filled = (address, values) => address.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name]));

function confirmed(question) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((done) => dialog.addEventListener("close", () => done(dialog.returnValue === "yes"), { once: true }));
}

async function request(api, form, body) {
  const [method, address] = api.split(" ");
  const headers = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content };
  if (body) headers["Content-Type"] = "application/json";
  const typed = form ? Object.fromEntries(new FormData(form)) : {};
  const response = await fetch(filled(address, typed), { method, headers, body }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
  const answer = await (isJson ? response.json() : response.text());
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(answer.detail ?? `The server answered ${response.status}.`);
  return answer;
}

function place(option, form, page) {
  const target = document.getElementById(option("into") ?? option("append"));
  if (option("append")) {
    target.querySelector(".empty")?.remove();
    target.append(...page.body.children);
    target.scrollTop = target.scrollHeight;
    form.reset();
    history.replaceState(null, "", option("address"));
    refresh(option("also"));
  } else {
    target.replaceChildren(...page.body.children);
  }
  settle(target);
}

async function follow(option, form, button, answer) {
  if (option("go")) return location.assign(filled(option("go"), answer));
  if (option("show")) return place(option, form, await load(filled(option("show"), answer)));
  if (option("into")) return place(option, form, parse(answer));
  button.closest("dialog")?.close();
  if (option("reveal")) {
    const dialog = document.getElementById(option("reveal"));
    dialog.querySelector("textarea").value = answer.token;
    dialog.addEventListener("close", () => dialog.querySelector("form").reset(), { once: true });
    dialog.showModal();
  }
  await refresh(button.closest("[data-src], #settings")?.id ?? "main");
  if (option("done")) toast(option("done"));
}

function complain(form, button, text) {
  if (!form) return toast(text, true);
  const problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: text });
  (button.closest(".buttons") ?? button).insertAdjacentElement(button.closest(".buttons") ? "beforebegin" : "afterend", problem);
}

export async function send(form, button) {
  const option = (name) => attribute(button, `data-${name}`) ?? (form && attribute(form, `data-${name}`));
  if (button.ariaBusy || (option("confirm") && !(await confirmed(option("confirm"))))) return;
  if (form) within(form, ".problem").forEach((problem) => problem.remove());
  button.ariaBusy = "true";
  try {
    await follow(option, form, button, await request(option("api"), form, form ? bodyOf(form) : option("body")));
  } catch (error) {
    complain(form, button, error.message);
  } finally {
    button.ariaBusy = null;
  }
}
