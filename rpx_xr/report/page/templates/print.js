// Printing. Paper cannot unfold or scroll, so everything is opened, and wide tables are parted.

// In CSS pixels: A4, the narrower of the usual papers, less the margins and the page's indents.
const PAPER_WIDTH = 660;
let folded = [];

function prepareToPrint() {
  if (document.querySelector(".printed")) return;
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  const copies = [...document.querySelectorAll(".scroll")].map(scroll => {
    const copy = scroll.querySelector("table").cloneNode(true);
    // Chromium leaves a button blank in the heading that it repeats on each page.
    for (const button of copy.querySelectorAll("button")) button.replaceWith(element("span", {}, button.textContent));
    scroll.after(element("div", { className: "printed", style: `width: ${PAPER_WIDTH}px` }, copy));
    return copy;
  });
  // All are measured before any is changed, or the browser would lay the page out for each.
  const widths = copies.map(copy => [...copy.tHead.rows[0].cells].map(cell => cell.offsetWidth));
  copies.forEach((copy, place) => {
    copy.parentNode.style.width = "";
    if (widths[place].reduce((sum, width) => sum + width) > PAPER_WIDTH + widths[place].length) {
      copy.replaceWith(...panels(widths[place]).map(columns => withColumns(copy, columns)));
    }
  });
}

// The places of the columns that fit side by side. Each panel repeats the first, which names the rows.
function panels(widths) {
  const found = [];
  let used = Infinity;
  for (let place = 1; place < widths.length; place++) {
    if (used + widths[place] > PAPER_WIDTH) {
      found.push([0]);
      used = widths[0];
    }
    found.at(-1).push(place);
    used += widths[place];
  }
  return found;
}

function withColumns(table, places) {
  const narrowed = row =>
    element("tr", { hidden: row.hidden }, ...places.map(place => row.cells[place].cloneNode(true)));
  const head = element("thead", {}, narrowed(table.tHead.rows[0]));
  return element("table", {}, head, element("tbody", {}, ...[...table.tBodies[0].rows].map(narrowed)));
}

function restoreAfterPrint() {
  for (const copy of document.querySelectorAll(".printed")) copy.remove();
  for (const details of folded.splice(0)) details.open = false;
}
