// Keeps what was typed in a form across refreshes, until the form is saved or cancelled.

import { attribute, isChanged, within } from "./values.js";

const CONTROLS = "input:not([type=hidden]), select, textarea";
const saved = new WeakMap();
const rebased = new WeakSet();

const stateOf = (control) => (control.type === "checkbox" ? control.checked : control.value);
const isUnsaved = (control) => (saved.has(control) ? saved.get(control) !== stateOf(control) : isChanged(control));
const formsIn = (root) => within(root, "form[data-api]");

function placeOf(control) {
  const name = control.name || `${control.closest("[name]")?.name} ${control.value}`;
  return `${control.closest("[data-in]")?.dataset.in} ${name}`;
}

// Returns the form in `fresh` that does what `form` does in `old`.
function twinOf(form, old, fresh) {
  const alike = (root) => formsIn(root).filter((each) => attribute(each, "data-api") === attribute(form, "data-api"));
  return alike(fresh)[alike(old).indexOf(form)];
}

// Call this when a form is sent, and call the returned function on success. What was typed in between stays unsaved.
export function beginSaving(form) {
  const states = within(form, CONTROLS).map((control) => [control, stateOf(control)]);
  return () => states.forEach(([control, state]) => saved.set(control, state));
}

export const hasUnsaved = (root) => formsIn(root).some((form) => within(form, CONTROLS).some(isUnsaved));

// At the next refresh, this form's unsaved changes count as made on the new version.
export const rebase = (form) => rebased.add(form);

// Copies unsaved changes and open dialogs into the HTML that is about to replace `old`.
export function carryUnsaved(old, fresh) {
  for (const form of formsIn(old)) {
    const twin = twinOf(form, old, fresh);
    if (!twin || form.closest("[data-keep]")) continue;
    const twins = new Map(within(twin, CONTROLS).map((control) => [placeOf(control), control]));
    const unsaved = within(form, CONTROLS).filter(isUnsaved);
    for (const control of within(form, CONTROLS)) {
      const target = twins.get(placeOf(control));
      if (target && control === document.activeElement) target.id = control.id ||= `control-${Math.random()}`;
      if (target && unsaved.includes(control)) target[control.type === "checkbox" ? "checked" : "value"] = stateOf(control);
    }
    const version = attribute(form, "data-version");
    if (unsaved.length && version && !rebased.has(form)) twin.setAttribute("data-version", version);
    if (form.closest("dialog[open]")) twin.closest("dialog")?.setAttribute("open", "");
  }
}

function discard(dialog) {
  for (const form of within(dialog, "form")) HTMLFormElement.prototype.reset.call(form);
  for (const control of within(dialog, CONTROLS)) saved.delete(control);
  for (const problem of within(dialog, "p.problem[role=alert]")) problem.remove();
}

// Cancel, Escape and a successful save all close a dialog. A dialog that is open again by now was only moved.
document.addEventListener("close", ({ target: dialog }) => dialog.open || discard(dialog), true);

// The close event comes a moment late, so quick keys can open a dialog again before it has been cleared.
export function openAfresh(dialog) {
  discard(dialog);
  dialog.showModal();
}

// After Back, a browser would put old choices into a new page, whose forms may now mean something else.
document.addEventListener("settled", () => {
  for (const element of document.querySelectorAll("form[data-api], [data-navigate]")) element.setAttribute("autocomplete", "off");
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
