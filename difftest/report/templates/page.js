"use strict";
// Filters, links and copying. Without this script, the page shows every finding.

const FIRST_ROWS = 15;
const form = document.getElementById("filters");
const more = document.getElementById("more");
const tiles = [...document.querySelectorAll(".tile")];
const rows = [...document.querySelectorAll(".finding")];
const searchable = new Map();
let group = "";
let unfolded = false;

function textOf(row) {
  if (!searchable.has(row)) {
    const parts = [...row.querySelectorAll("summary, .actual, .notes")].map((part) => part.textContent);
    searchable.set(row, [row.dataset.op, row.dataset.path, ...parts].join(" ").toLowerCase());
  }
  return searchable.get(row);
}

// "op:add" is that op and no other. Any other word may be anywhere.
function hasWord(row, word) {
  return word.startsWith("op:") ? row.dataset.op.split(" ").includes(word.slice(3)) : textOf(row).includes(word);
}

function filter() {
  const { text, symptom, path, install } = Object.fromEntries(new FormData(form));
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  let matches = 0;
  for (const row of rows) {
    const fits =
      (!group || row.dataset.group === group) &&
      (!symptom || row.dataset.symptom === symptom) &&
      (!install || row.dataset.install === install) &&
      (!path || row.dataset.path.split(" ").includes(path)) &&
      words.every((word) => hasWord(row, word));
    matches += fits;
    row.hidden = !fits || (!unfolded && matches > FIRST_ROWS);
  }
  for (const tile of tiles) tile.setAttribute("aria-pressed", tile.dataset.group === group);
  const count = (number) => number.toLocaleString("en");
  document.getElementById("matches").value = `${count(matches)} of ${count(rows.length)}`;
  document.getElementById("none").hidden = matches > 0;
  more.hidden = unfolded || matches <= FIRST_ROWS;
  more.textContent = `Show all ${count(matches)}`;
}

function refilter() {
  unfolded = false;
  filter();
}

function clear() {
  for (const field of form.querySelectorAll("input, select")) field.value = "";
  group = "";
}

function openLinked() {
  const row = rows.find((row) => `#${row.id}` === location.hash);
  if (!row) return;
  if (row.hidden) {
    clear();
    unfolded = true;
    filter();
  }
  row.open = true;
  row.scrollIntoView();
}

async function copy(button) {
  const script = button.closest(".finding").querySelector(".repro");
  try {
    await navigator.clipboard.writeText(script.textContent);
    button.textContent = "Copied";
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(script);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function clicked({ target }) {
  const tile = target.closest(".tile");
  if (tile) {
    group = tile.dataset.group === group ? "" : tile.dataset.group;
    refilter();
  } else if (target === more) {
    unfolded = true;
    filter();
  } else if (target.matches(".copy")) {
    copy(target);
  } else if (target.matches("td.hit")) {
    clear();
    form.elements.text.value = `op:${target.dataset.op}`;
    if (form.elements.path) form.elements.path.value = target.dataset.path;
    refilter();
    document.getElementById("findings").scrollIntoView();
  }
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", refilter);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => {
    clear();
    refilter();
  });
  document.addEventListener("click", clicked);
  addEventListener("hashchange", openLinked);
  filter();
  openLinked();
}
