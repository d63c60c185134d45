// What is typed in a form with data-draft="NAME" survives a reload, Back and the end of a session. It is kept for this
// tab and this user, until they sign out.

const keyOf = (name) => `${document.querySelector("meta[name=user]").content} ${name}`;

export const recall = (name) => JSON.parse(sessionStorage.getItem(keyOf(name)));

export function remember(name, value) {
  if (value?.length) sessionStorage.setItem(keyOf(name), JSON.stringify(value));
  else sessionStorage.removeItem(keyOf(name));
}

const TYPED = "[data-draft] :is(textarea, select, input:not([type]), [type=number])[name]";
const nameOf = (control) => `${control.closest("[data-draft]").getAttribute("data-draft")} ${control.name}`;

export const keepDraft = (control) => remember(nameOf(control), control.value);

function restoreDrafts() {
  for (const control of document.querySelectorAll(TYPED)) control.value ||= recall(nameOf(control)) ?? "";
}

document.addEventListener("input", ({ target }) => target.matches(TYPED) && keepDraft(target));
document.addEventListener("click", ({ target }) => target.closest("[data-sign-out]") && sessionStorage.clear());
document.addEventListener("settled", restoreDrafts);
