"use strict";
// Filters, links and copying. Without this script, the page shows every finding.
//
// The address holds the view, as `#PLACE?text=...&group=...`, where a place is a section or a finding. All of it is
// in the fragment, since a CI system may sign the query of the address that it serves the page from.

const FIRST_ROWS = 15;
const FIELDS = ["text", "symptom", "path", "install"];
const NO_FILTERS = { text: "", group: "", symptom: "", path: "", install: "", all: "" };
const form = document.getElementById("filters");
const more = document.getElementById("more");
const unknown = document.getElementById("unknown");
const tiles = [...document.querySelectorAll(".tile")];
const rows = [...document.querySelectorAll(".finding")];
const searchable = new Map();
let view = { place: "", ...NO_FILTERS };
let typing = false;

function viewInAddress() {
  const [place, ...query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query.join("?"));
  const found = { place };
  for (const name in NO_FILTERS) found[name] = given.get(name) ?? "";
  return found;
}

function fragmentOf(view) {
  const query = new URLSearchParams();
  for (const name in NO_FILTERS) {
    if (view[name]) query.set(name, view[name]);
  }
  return String(query) ? `#${view.place}?${query}` : `#${view.place}`;
}

// A link may come from a night on which the finding was in another group, and so in another folder.
function rowAt(place) {
  const id = place.replace(/^(findings|fixed|known)-/, "");
  return rows.find((row) => row.dataset.folder === place) ?? rows.find((row) => row.dataset.id === id);
}

function textOf(row) {
  if (!searchable.has(row)) {
    const parts = [...row.querySelectorAll("summary, .actual, .notes")].map((part) => part.textContent);
    searchable.set(row, [row.dataset.id, row.dataset.op, row.dataset.path, ...parts].join(" ").toLowerCase());
  }
  return searchable.get(row);
}

// `op:`, `path:` and `pass:` take a whole name, or whole parts of it: `op:relu` is nn.relu, and not nn.leakyrelu.
function hasWord(row, word) {
  const [, kind, given] = word.match(/^(op|path|pass):(.*)/) ?? [];
  if (!kind) return textOf(row).includes(word);
  if (!given) return true;
  // Only a path has its dialect in its name here, but people copy ops and passes from TVM's text.
  const wanted = kind === "path" ? given : given.replace(/^(r|relax|relay)\.(op\.|transform\.)?/, "");
  const names = row.dataset[kind].toLowerCase().split(" ");
  return names.some((name) => `.${name}.`.includes(`.${wanted}.`));
}

function fits(row, words) {
  const { group, symptom, path, install } = view;
  if (group && row.dataset.group !== group) return false;
  if (symptom && row.dataset.symptom !== symptom) return false;
  if (path && !row.dataset.path.split(" ").includes(path)) return false;
  if (install && !JSON.parse(row.dataset.installs).includes(install)) return false;
  return words.every((word) => hasWord(row, word));
}

function fillForm() {
  for (const name of FIELDS) {
    const field = form.elements[name];
    const value = view[name];
    // An address from another night can name what this run lacks. The filter must still be seen.
    if (field.options && ![...field.options].some((option) => option.value === value)) {
      field.add(new Option(value, value));
    }
    if (field.value !== value) field.value = value;
  }
  for (const tile of tiles) tile.setAttribute("aria-pressed", tile.dataset.group === view.group);
}

function draw() {
  unknown.hidden = true;
  if (!form) return;
  fillForm();
  const focused = document.activeElement;
  const words = view.text.toLowerCase().split(/\s+/).filter(Boolean);
  const linked = rowAt(view.place);
  let matches = 0;
  let folded = 0;
  for (const row of rows) {
    if (!fits(row, words)) {
      row.hidden = true;
      continue;
    }
    matches += 1;
    const stays = view.all || matches <= FIRST_ROWS || "neverFolded" in row.dataset || row === linked;
    row.hidden = !stays;
    if (!stays) folded += 1;
  }
  const count = (number) => number.toLocaleString("en");
  document.getElementById("count").value = `${count(matches)} of ${count(rows.length)}`;
  document.getElementById("none").hidden = matches > 0;
  more.hidden = folded === 0;
  more.textContent = `Show all ${count(matches)}`;
  if (focused?.closest("[hidden]")) form.elements.text.focus({ preventScroll: true });
}

// Change the view, as a new step in the history unless `replace` is set.
function go(changes, replace = false) {
  const before = fragmentOf(view);
  view = { ...view, ...changes };
  typing = false;
  draw();
  if (fragmentOf(view) === before) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", fragmentOf(view));
  } catch {
    // A browser may refuse this in a sandbox, or when it comes too often. The filters work all the same.
  }
}

// New filters leave the finding that was linked to, and fold the list again.
function refilter(changes, replace = false) {
  go({ ...changes, place: "", all: "" }, replace);
}

function focusRow(row) {
  row?.querySelector("summary").focus({ preventScroll: true });
}

// Bring the view's place into sight, or say that there is no such place.
function reveal() {
  if (!view.place) return;
  const row = rowAt(view.place);
  const section = document.getElementById(view.place);
  if (row) {
    if (row.hidden) go(NO_FILTERS, true);
    row.open = true;
    row.scrollIntoView();
    focusRow(row);
  } else if (section?.matches("section")) {
    section.scrollIntoView();
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
  } else {
    const name = view.place.replace(/^(findings|fixed|known)-/, "");
    unknown.textContent = `This report has no finding “${name}”. The link may be from another run.`;
    unknown.hidden = false;
    document.getElementById("findings").scrollIntoView();
  }
}

function followAddress() {
  view = viewInAddress();
  typing = false;
  draw();
  reveal();
}

// A page served over plain HTTP has no clipboard, but can still copy in the old way.
function copyByCommand(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return copied;
}

async function copy(control, text) {
  control.dataset.label ??= control.textContent;
  try {
    await navigator.clipboard.writeText(text);
    control.textContent = "Copied";
  } catch {
    control.textContent = copyByCommand(text) ? "Copied" : "Cannot copy";
  }
  setTimeout(() => (control.textContent = control.dataset.label), 2000);
}

function showAll() {
  const folded = rows.filter((row) => row.hidden);
  go({ all: "1" }, true);
  // The button is gone, so the focus moves on to the first row that it stood for.
  const first = folded.find((row) => !row.hidden);
  focusRow(first);
  first.scrollIntoView({ block: "nearest" });
}

function clicked(event) {
  const { target } = event;
  const tile = target.closest(".tile");
  if (tile) {
    refilter({ group: tile.dataset.group === view.group ? "" : tile.dataset.group });
  } else if (target === more) {
    showAll();
  } else if (target.matches(".copy")) {
    copy(target, target.closest(".finding").querySelector(".repro").textContent);
  } else if (target.matches(".link, nav a") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    // Following the link as it is would drop the filters.
    event.preventDefault();
    go({ place: target.hash.slice(1) });
    if (target.matches(".link")) copy(target, target.href);
    else reveal();
  }
}

if (form) {
  form.hidden = false;
  form.addEventListener("input", ({ target }) => {
    // A search is one step in the history, however many letters it has.
    const isText = target.name === "text";
    refilter({ [target.name]: target.value }, isText && typing);
    typing = isText;
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => refilter(NO_FILTERS));
}
document.addEventListener("click", clicked);
addEventListener("hashchange", followAddress);
followAddress();
