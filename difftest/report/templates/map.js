// The map of ops by path. Each of its tables is one stop for Tab, and arrow keys move between the cells.

const CELL = "td[title]";
const readout = document.getElementById("cell");

// The next row up or down that has cells, past any family's heading.
function rowBeside(row, direction) {
  do row = row[direction];
  while (row && !row.querySelector(CELL));
  return row;
}

function cellAfterKey(cell, key) {
  const row = cell.parentElement;
  const cells = [...row.querySelectorAll(CELL)];
  const column = cells.indexOf(cell);
  if (key === "ArrowLeft") return cells[column - 1] ?? cell;
  if (key === "ArrowRight") return cells[column + 1] ?? cell;
  if (key === "Home") return cells[0];
  if (key === "End") return cells.at(-1);
  if (key !== "ArrowUp" && key !== "ArrowDown") return null;
  const other = rowBeside(row, key === "ArrowUp" ? "previousElementSibling" : "nextElementSibling");
  return other ? other.querySelectorAll(CELL)[column] : cell;
}

function moveTo(cell) {
  const before = cell.closest("table").querySelector("[tabindex]");
  cell.tabIndex = 0;
  cell.focus();
  if (before !== cell) before.removeAttribute("tabindex");
}

function listFindings(cell) {
  if (!cell.matches(".hit")) return;
  go({ ...NO_FILTERS, place: "findings", text: `op:${cell.dataset.op}`, path: cell.dataset.path });
  reveal();
  focusRow(rows.find((row) => !row.hidden));
}

for (const table of document.querySelectorAll(".map [role=grid]")) {
  table.querySelector(CELL).tabIndex = 0;
  table.addEventListener("click", ({ target }) => {
    if (!target.matches(CELL)) return;
    moveTo(target);
    listFindings(target);
  });
  table.addEventListener("keydown", (event) => {
    // Alt and an arrow is the browser's Back.
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const next = cellAfterKey(event.target, event.key);
    if (next) moveTo(next);
    else if (event.key === "Enter" || event.key === " ") listFindings(event.target);
    else return;
    event.preventDefault();
  });
  // Neither a keyboard nor a finger brings up a tooltip.
  table.addEventListener("focusin", ({ target }) => {
    readout.textContent = target.title;
    readout.hidden = false;
  });
  table.addEventListener("focusout", () => (readout.hidden = true));
}
