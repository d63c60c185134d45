// Turns a form's controls into JSON text. The text is joined by hand, so that a large whole number stays exact.
//
//   data-kind      text (as typed), number, json, choice, several, object or list (a fieldset around its parts), or
//                  address (it fills a {name} in the form's address). With none, the text is trimmed and left out when
//                  it is empty.
//   data-original  The JSON that is sent while the control is unchanged.
//   data-in        On an ancestor: where in the body its controls go, such as limits/0.
//   data-changes   On the form: send only what was changed. A number or a choice that was cleared is sent as null.
//                  With no change at all, there is no body.

const boxes = (group) => [...group.querySelectorAll("input")];

const GROUP = "[data-kind=object], [data-kind=list]";
const groupOf = (control) => control.parentElement.closest(GROUP);
const partsOf = (group) => within(group, "[name]:enabled").filter((control) => groupOf(control) === group);

function groupJson(group, isEdited) {
  const parts = partsOf(group).map((part) => [part.name, jsonOf(part, false)]).filter(([, json]) => json !== undefined);
  const isList = group.dataset.kind === "list";
  const mayBeLeftOut = group.dataset.optional !== undefined && !group.parentElement.matches("[data-item]");
  if (mayBeLeftOut && (!isEdited || (!isList && !parts.length))) return undefined;
  return isList ? `[${parts.map(([, json]) => json)}]` : textOf(new Map(parts));
}

export function isChanged(control) {
  if (control.matches(GROUP)) return within(control, "[data-item=added], [data-item]:disabled").length > 0 || partsOf(control).some(isChanged);
  if (control.type === "checkbox") return control.checked !== control.defaultChecked;
  if (control.dataset.kind === "several") return boxes(control).some((box) => box.checked !== box.defaultChecked);
  if (control.type === "select-one") return control.selectedIndex !== Math.max(0, [...control.options].findIndex((each) => each.defaultSelected));
  return control.value !== control.defaultValue.replace(/\r\n?/g, "\n");
}

function checkedJson(control) {
  try {
    JSON.parse(control.value);
    return control.value;
  } catch {
    if (control.dataset.kind === "number") return String(Number(control.value));
    throw new Error(`${control.name} is not valid JSON. Text needs "double quotes".`);
  }
}

function jsonOf(control, onlyChanges) {
  const { kind, original, optional } = control.dataset;
  const changed = isChanged(control);
  if (kind === "address" || (onlyChanges && !changed)) return undefined;
  if (control.type === "checkbox") return String(control.checked);
  if (!changed && original !== undefined) return original;
  if (control.matches(GROUP)) return groupJson(control, changed);
  if (kind === "several") {
    const ticked = boxes(control).filter((box) => box.checked).map((box) => box.value);
    return ticked.length || optional === undefined || onlyChanges ? `[${ticked}]` : undefined;
  }
  if (kind === "text") return control.value || changed ? JSON.stringify(control.value) : undefined;
  if (!control.value.trim()) return onlyChanges ? "null" : undefined;
  return kind ? checkedJson(control) : JSON.stringify(control.value.trim());
}

function textOf(node) {
  if (typeof node === "string") return node;
  const entries = [...node];
  if (entries.length && typeof entries[0][0] === "number") return `[${entries.map(([, item]) => textOf(item))}]`;
  return `{${entries.map(([key, item]) => `${JSON.stringify(key)}:${textOf(item)}`)}}`;
}

// A control can have any name, such as "dataset", which would hide the form's own property.
export const attribute = (element, name) => Element.prototype.getAttribute.call(element, name);
export const within = (element, selector) => [...Element.prototype.querySelectorAll.call(element, selector)];

export function bodyOf(form) {
  const [body, onlyChanges] = [new Map(), attribute(form, "data-changes") !== null];
  let isEmpty = true;
  for (const control of within(form, "[name]:enabled").filter((each) => !groupOf(each))) {
    const json = jsonOf(control, onlyChanges);
    isEmpty &&= json === undefined;
    const place = control.closest("[data-in]")?.dataset.in.split("/") ?? [];
    if (json === undefined && place.length !== 1) continue;
    let node = body;
    for (const step of place.map((each) => (/^\d+$/.test(each) ? Number(each) : each))) {
      node = node.get(step) ?? node.set(step, new Map()).get(step);
    }
    if (json !== undefined) node.set(control.name, json);
  }
  return onlyChanges && isEmpty ? null : textOf(body);
}
