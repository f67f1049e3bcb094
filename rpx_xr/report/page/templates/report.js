"use strict";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

{% include "tables.js" %}

{% include "pairs.js" %}

{% include "print.js" %}

// A link names a part of the page and, after slashes, perhaps a pair of its models.
function followLink() {
  const [id, ...pair] = location.hash.slice(1).split("/").map(decodeURIComponent);
  const target = document.getElementById(id);
  if (!target) return;
  if (target.matches("details")) target.open = true;
  if (pair.length) {
    const [first, second, place = 0] = pair;
    pickers.get(target.querySelectorAll("[data-pairs]")[place])?.(first, second);
  }
  target.scrollIntoView();
}

for (const box of document.querySelectorAll(".table")) {
  addFilter(box);
  if (box.dataset.pairs) addPicker(box);
}
document.addEventListener("click", event => {
  const heading = event.target.closest("thead th");
  if (heading) sortBy(heading);
  // A second click on the link that is already in the address changes no hash.
  if (event.target.hash && event.target.hash === location.hash) followLink();
});
addEventListener("hashchange", followLink);
addEventListener("beforeprint", prepareToPrint);
addEventListener("afterprint", restoreAfterPrint);
// A preview of the print styles sends neither of those events.
matchMedia("print").addEventListener("change", event => (event.matches ? prepareToPrint : restoreAfterPrint)());
followLink();
