// Sorting and filtering

// A table of no more rows than this needs no filter.
const FEW_ROWS = 2;
const NUMBER = /[-+]?(?:Infinity|\d*\.?\d+(?:e[-+]?\d+)?)/g;
const collator = new Intl.Collator("en");

// What a cell is sorted by: a list of words and numbers, of which a later one breaks a tie. So a
// range sorts by its start and then its end. It is null for n/a, which always goes last.
function sortKey(cell, isText) {
  if (cell.dataset.order) return cell.dataset.order.split(" ").map(Number);
  const text = cell.firstChild?.textContent.trim() ?? "";
  if (text === "" || text === "n/a") return null;
  if (isText) {
    if (!Number.isNaN(Number(text))) return [Number(text)];
    // Numbers within a label count by their value: "noise 0.05" comes before "noise 0.1".
    return text.split(/(\d+(?:\.\d+)?)/).map((part, place) => (place % 2 ? Number(part) : part));
  }
  return text.replaceAll(",", "").replace("∞", "Infinity").match(NUMBER)?.map(Number) ?? null;
}

function compareKeys(first, second) {
  for (let place = 0; place < Math.min(first.length, second.length); place++) {
    const [a, b] = [first[place], second[place]];
    if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
    const order = typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b);
    if (order) return order;
  }
  return first.length - second.length;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isText = heading.classList.contains("text");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = [...body.rows].map(row => [sortKey(row.cells[heading.cellIndex], isText), row]);
  keyed.sort(([a], [b]) => (a && b ? sign * compareKeys(a, b) : !a - !b));
  body.append(...keyed.map(([, row]) => row));
}

function addFilter(box) {
  const table = box.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  if (rows.length <= FEW_ROWS) return;
  const input = element("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const status = element("small", {}, `${rows.length} rows`);
  const bar = element("p", { className: "filter" }, input, status);
  input.addEventListener("input", () => {
    const wanted = input.value.trim();
    const words = wanted.toLowerCase().split(/\s+/);
    // Only labels are searched, so that "10" finds model-10 and not every 0.910.
    const places = [...table.querySelectorAll("thead .text")].map(heading => heading.cellIndex);
    for (const row of rows) {
      const text = places.map(place => row.cells[place].textContent).join(" ").toLowerCase();
      row.hidden = !words.every(word => text.includes(word));
    }
    const nShown = rows.filter(row => !row.hidden).length;
    status.textContent = wanted ? `Filtered by “${wanted}”: ${nShown} of ${rows.length} rows` : `${rows.length} rows`;
    bar.classList.toggle("active", wanted !== "");
  });
  box.prepend(bar);
}
