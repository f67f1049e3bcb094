// The verdict on any pair of models. `board` is what pairs.py writes, and a model is its place there.

// For each leaderboard, a function that picks two models by their names.
const pickers = new Map();
// As in formatting.py: beyond these, a power of ten is shorter.
const LARGEST_PLAIN = 1e6, MOST_DECIMALS = 8;

// The difference a − b with its limits, and whether a is the better (1), the worse (−1) or neither.
// It is null if neither model is one that the others were tested against.
function contrast(board, a, b) {
  const limit = (limits, model, rival) => Number(limits[model][board.rivals.indexOf(rival)]) * board.step;
  const ends = (model, rival) => [
    limit(board.low, model, rival),
    board.high ? limit(board.high, model, rival) : -limit(board.low, rival, model),
  ];
  let low, high;
  if (board.rivals.includes(b)) [low, high] = ends(a, b);
  else if (board.rivals.includes(a)) [high, low] = ends(b, a).map(end => -end);
  else return null;
  const side = ((low > 0) - (high < 0)) * (board.higherIsBetter ? 1 : -1);
  return { difference: board.estimates[a] - board.estimates[b], low, high, side };
}

// A difference with its sign, or a ratio. It gets spare decimals rather than round to "no difference".
function gapText(board, gap) {
  const value = board.isRatio ? Math.exp(gap) : Math.abs(gap);
  const sign = board.isRatio || gap === 0 ? "" : gap > 0 ? "+" : "-";
  if (value === Infinity) return `${sign}∞`;
  if (value >= LARGEST_PLAIN || board.decimals > MOST_DECIMALS) {
    return sign + value.toExponential(2).replace("+", "");
  }
  for (let spare = 0; spare <= board.spareDecimals; spare++) {
    const text = value.toFixed(board.decimals + spare);
    if (Number(text) !== (board.isRatio ? 1 : 0) && Number(text) !== 0) return sign + text;
  }
  return sign + value.toFixed(board.decimals);
}

function contrastTexts(board, found) {
  const gap = (board.isRatio ? "×" : "") + gapText(board, found.difference);
  if (Number.isNaN(found.low)) return [gap, ""];
  return [gap, `[${gapText(board, found.low)}, ${gapText(board, found.high)}]`];
}

function rivalNames(board) {
  return board.rivals.map(rival => board.models[rival]).join(", ") || "a model that is not ranked";
}

function pairSentence(board, a, b) {
  const leftOut = [a, b].map(model => board.leftOut[model - board.models.length]).find(Boolean);
  if (leftOut) return `${leftOut[0]} is not ranked: it ${leftOut[1]}.`;
  if (a === b) return "Pick two different models.";
  const [nameA, nameB] = [board.models[a], board.models[b]];
  const found = contrast(board, a, b);
  if (!found) {
    return `These results test each model only against ${rivalNames(board)}. For other pairs, compare without a reference.`;
  }
  const [gap, interval] = contrastTexts(board, found);
  const size = `the ${board.isRatio ? "ratio of" : "difference in"} ${board.statistic} is ${gap}`;
  if (!interval) return `${nameA} and ${nameB} cannot be tested for lack of more ${board.units}: ${size}.`;

  const relation = ["is worse than", "is not shown to differ from", "is better than"][found.side + 1];
  const verdict = `${nameA} ${relation} ${nameB}: ${size}, with a ${board.interval} of ${interval}`;
  if (!board.hasSeeds.includes(true)) return `Of these checkpoints, ${verdict}.`;
  const trainedOnce = [a, b].filter(model => !board.hasSeeds[model]).map(model => board.models[model]);
  if (!trainedOnce.length) return `${verdict}, which covers the training too.`;
  return `${verdict} (for ${trainedOnce.join(" and ")} this is about one checkpoint, taken to vary between seeds as the others do).`;
}

// One more column of the leaderboard: each row's model against the chosen one.
function showAgainst(board, table, rows, chosen) {
  for (const cell of table.querySelectorAll(".against")) cell.remove();
  rows.forEach((row, model) => row.classList.toggle("picked", model === chosen));
  if (chosen >= board.models.length) return;
  const title = element("button", {}, `against ${board.models[chosen]}`);
  table.tHead.rows[0].cells[1].after(element("th", { scope: "col", className: "against" }, title));
  rows.forEach((row, model) => {
    const found = model === chosen ? null : contrast(board, model, chosen);
    const cell = element("td", { className: "against" });
    if (found) {
      const [gap, interval] = contrastTexts(board, found);
      const verdict = interval && ["worse", "not shown to differ", "better"][found.side + 1];
      cell.append(`${gap} ${verdict} `, element("small", {}, interval));
    }
    row.cells[1].after(cell);
  });
}

function addPicker(box) {
  const board = JSON.parse(box.dataset.pairs);
  const table = box.querySelector("table");
  // In the order of `board.models`, however the reader sorts them later.
  const rows = [...table.tBodies[0].rows];
  const names = [...board.models, ...board.leftOut.map(([name]) => name)];
  const menu = ariaLabel => element("select", { ariaLabel }, ...names.map(name => new Option(name, name)));
  const [first, second] = [menu("First model"), menu("Second model")];
  const output = element("output");
  const scope = board.high
    ? `Only pairs with the reference, ${rivalNames(board)}, were tested. Their intervals hold at once.`
    : "The intervals of all pairs hold at once.";
  const hint = element("small", {}, `or click a model in the table. ${scope}`);
  const controls = element("div", { className: "controls" }, "Compare ", first, " with ", second, " ", hint);
  box.prepend(element("div", { className: "pair" }, controls, output));

  function show(a, b) {
    [first.selectedIndex, second.selectedIndex] = [a, b];
    output.textContent = pairSentence(board, a, b);
  }

  // The reader's choice also goes into the address, so that a link shares it.
  function pick(a, b) {
    show(a, b);
    showAgainst(board, table, rows, a);
    const part = box.closest("[id]");
    const place = [...part.querySelectorAll("[data-pairs]")].indexOf(box);
    const steps = [part.id, names[a], names[b], ...(place ? [place] : [])];
    history.replaceState(null, "", `#${steps.map(encodeURIComponent).join("/")}`);
  }

  for (const menu of [first, second]) {
    menu.addEventListener("change", () => pick(first.selectedIndex, second.selectedIndex));
  }
  rows.forEach((row, model) => {
    row.cells[0].replaceChildren(element("button", {}, names[model]));
    // A click keeps the second model, unless it is on that one. Then the two change places.
    row.cells[0].addEventListener("click", () =>
      pick(model, model === second.selectedIndex ? first.selectedIndex : second.selectedIndex));
  });
  pickers.set(box, (a, b) => names.includes(a) && names.includes(b) && pick(names.indexOf(a), names.indexOf(b)));

  // At first, the runner-up against the leader, or the best other model against the reference.
  const rival = board.rivals[0] ?? 0;
  show(rival === 0 ? 1 : 0, rival);
}
