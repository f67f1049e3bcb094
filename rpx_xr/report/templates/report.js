"use strict";
const FEW_ROWS = 2;
const collator = new Intl.Collator("en", { numeric: true });

// What a cell is sorted by: its estimate, its text, or null for n/a, which always goes last.
function keyOf(cell, isText) {
  const text = cell.firstChild ? cell.firstChild.textContent.trim() : "";
  if (text === "" || text === "n/a") return null;
  if (isText) return text;
  const number = parseFloat(text.replace(/[,<>≤×]/g, "").replace("∞", "Infinity"));
  return Number.isNaN(number) ? null : number;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isText = heading.classList.contains("text");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const each of heading.parentNode.cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = [...body.rows].map(row => [keyOf(row.cells[heading.cellIndex], isText), row]);
  keyed.sort(([a], [b]) =>
    a === null || b === null
      ? (a === null) - (b === null)
      : sign * (isText ? collator.compare(a, b) : (a > b) - (a < b)));
  body.append(...keyed.map(([, row]) => row));
}

// Only labels are searched, so that "10" finds model-10 and not every 0.910.
function filter(table, wanted, count) {
  const labelled = [...table.tHead.rows[0].cells].filter(each => each.classList.contains("text"));
  const words = wanted.toLowerCase().split(/\s+/);
  const rows = [...table.tBodies[0].rows];
  for (const row of rows) {
    const text = labelled.map(each => row.cells[each.cellIndex].textContent).join(" ").toLowerCase();
    row.hidden = !words.every(word => text.includes(word));
  }
  count.textContent = `${rows.filter(row => !row.hidden).length} of ${rows.length} rows`;
}

for (const table of document.querySelectorAll("table")) {
  const nRows = table.tBodies[0].rows.length;
  if (nRows <= FEW_ROWS) continue;
  const bar = Object.assign(document.createElement("p"), { className: "filter" });
  const box = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  const count = Object.assign(document.createElement("small"), { textContent: `${nRows} rows` });
  box.setAttribute("aria-label", "Filter rows");
  box.addEventListener("input", () => filter(table, box.value, count));
  bar.append(box, count);
  table.parentNode.before(bar);
}

document.addEventListener("click", event => {
  const heading = event.target.closest("thead th");
  if (heading) sortBy(heading);
});
