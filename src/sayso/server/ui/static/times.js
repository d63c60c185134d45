// The server writes times in UTC. Here they are put in the reader's zone, and each one names it.
//
//   datetime, data-style  On an element: its text becomes this time, in one of STYLES.
//   data-zone             On an element: its text becomes the name of the reader's zone.
//   data-instant          On a datetime-local input: it shows this time in the reader's zone, and is sent in UTC.

const HOUR = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const FULL = { month: "short", day: "numeric", ...HOUR, second: "2-digit", timeZoneName: "short" };
const STYLES = { hour: HOUR, full: FULL, dated: { year: "numeric", ...FULL } };
const FORMATS = Object.fromEntries(Object.entries(STYLES).map(([name, style]) => [name, new Intl.DateTimeFormat([], style)]));

const asLocal = (at) => new Date(at - at.getTimezoneOffset() * 60000).toISOString().slice(0, 16);

export function localizeTimes(root) {
  for (const element of root.querySelectorAll("[datetime]")) {
    const at = new Date(element.getAttribute("datetime"));
    if (element.dataset.style in FORMATS) element.textContent = FORMATS[element.dataset.style].format(at);
    element.setAttribute("title", `${FORMATS.dated.format(at)} (${at.toISOString()})`);
  }
  for (const element of root.querySelectorAll("[data-zone]")) element.textContent = FORMATS.full.resolvedOptions().timeZone;
  for (const input of root.querySelectorAll("input[data-instant]")) {
    if (input.dataset.instant) input.defaultValue = asLocal(new Date(input.dataset.instant));
  }
}

document.addEventListener("formdata", ({ target, formData }) => {
  for (const input of Element.prototype.querySelectorAll.call(target, "input[data-instant]")) {
    // An untouched time is sent as it came: when clocks go back, a local time names two instants.
    const instant = input.value === input.defaultValue ? input.dataset.instant : input.value && new Date(input.value).toISOString();
    formData.set(input.name, instant);
  }
}, true);
