// Adds and removes the items of a list in a form. A reset of the form undoes both.

import { within } from "./values.js";

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-add-item], [data-remove-item]");
  if (!button) return;
  const list = button.parentElement.closest("[data-kind=list]");
  const template = list.querySelector(":scope > template");
  if (button.matches("[data-add-item]")) {
    const item = document.importNode(template.content.firstElementChild, true);
    item.dataset.item = "added";
    template.before(item);
    item.querySelector("input, select, textarea, button").focus();
  } else {
    const item = button.closest("[data-item]");
    if (item.dataset.item === "added") item.remove();
    else item.hidden = item.disabled = true;
    list.querySelector(":scope > [data-add-item]").focus();
  }
});

document.addEventListener("reset", ({ target: form }) => {
  for (const item of within(form, "[data-item]")) {
    if (item.dataset.item === "added") item.remove();
    else item.hidden = item.disabled = false;
  }
});
