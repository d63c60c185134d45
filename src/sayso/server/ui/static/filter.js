// Hides the rows that lack one of the typed words, and says how many are left.
//
//   data-filter  On the input.
//   data-row     On each row. Its value is more text to search, such as a description that the row cuts short.

export function applyFilter() {
  const input = document.querySelector("[data-filter]");
  if (!input) return;
  const typed = input.value.trim();
  const words = typed.toLowerCase().split(/[\s_-]+/);
  const rows = [...document.querySelectorAll("[data-row]")];
  for (const row of rows) {
    const text = `${row.textContent} ${row.dataset.row}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  const left = rows.filter((row) => !row.hidden).length;
  const count = left ? `${left} of ${rows.length}` : `Nothing matches “${typed}”.`;
  document.querySelector("[data-filter-count]").textContent = typed ? count : "";
  document.dispatchEvent(new Event("filtered"));
}
