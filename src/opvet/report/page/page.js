"use strict";
const byId = (id) => document.getElementById(id);
const { cases, tables, statuses, bad, remarks } = JSON.parse(byId("data").textContent);
const PAGE = 200;
const OPEN_AT_FIRST = 10;
const LEVELS = [
  ["#e8eef4", "under 0.1×"],
  ["#a9c7e0", "within the bound"],
  ["#fcc95c", "up to 10×"],
  ["#f58b33", "up to 100×"],
  ["#d93a2b", "up to 1,000×"],
  ["#85102b", "over 1,000×"],
  ["#7a35d6", "NaN, infinite or not exact"],
];

// Strings become text nodes, so nothing from a test is ever parsed as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const number = (value) => value.toLocaleString("en");

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

function indexText(shape, place) {
  const index = shape.map(() => 0);
  for (let axis = shape.length - 1; axis >= 0; axis--) {
    index[axis] = place % shape[axis];
    place = Math.floor(place / shape[axis]);
  }
  return `[${index.join(", ")}]`;
}

function heatMap({ name, shape, width, cell: [down, across], rows, note }) {
  const size = shape.reduce((product, length) => product * length, 1);
  const firstOf = (x, y) => y * down * width + x * across;
  const canvas = element("canvas");
  [canvas.width, canvas.height] = [rows[0].length, rows.length];
  canvas.style.width = `${canvas.width * Math.min(24, Math.floor(512 / canvas.width))}px`;
  canvas.style.height = `${canvas.height * Math.min(24, Math.floor(256 / canvas.height))}px`;
  canvas.role = "img";
  canvas.ariaLabel = `Heat map of the error in ${name}`;
  const pen = canvas.getContext("2d");
  rows.forEach((row, y) => {
    for (let x = 0; x < row.length && firstOf(x, y) < size; x++) {
      pen.fillStyle = LEVELS[row[x]][0];
      pen.fillRect(x, y, 1, 1);
    }
  });

  const readout = element("p", "readout quiet", "Point at a cell for its place.");
  canvas.onpointermove = (event) => {
    const along = (offset, length, cells) =>
      Math.max(0, Math.min(cells - 1, Math.floor((offset / length) * cells)));
    const x = along(event.offsetX, canvas.clientWidth, canvas.width);
    const y = along(event.offsetY, canvas.clientHeight, canvas.height);
    if (firstOf(x, y) >= size) return;
    const lastRow = Math.min((y + 1) * down, Math.ceil(size / width)) - 1;
    const last = Math.min(lastRow * width + Math.min((x + 1) * across, width), size) - 1;
    const ends = new Set([firstOf(x, y), last].map((place) => indexText(shape, place)));
    readout.textContent = `${[...ends].join(" to ")}: ${LEVELS[rows[y][x]][1]}`;
  };

  const legend = LEVELS.map(([colour, meaning]) => {
    const swatch = element("i");
    swatch.style.background = colour;
    return element("span", "", swatch, meaning);
  });
  const words = [
    `Error against bound in ${name} (${shape.join("x") || "0-d"}).`,
    shape.includes(width) || size === 1 ? "" : `Wrapped into rows of ${number(width)}.`,
    down * across > 1 ? `A cell shows the worst of ${down}x${across} elements.` : "",
    note,
  ];
  const title = element("p", "", words.filter(Boolean).join(" "));
  const caption = element("figcaption", "", title, element("p", "legend", ...legend), readout);
  return element("figure", "", canvas, caption);
}

function findingView({ kind, message, picture }) {
  const text = element("pre", remarks.includes(kind) ? "quiet" : "", message);
  return element("div", "finding", text, picture ? heatMap(picture) : "");
}

const kindsOf = (each) => [...new Set(each.findings.map((finding) => finding.kind))];

function caseView(each, position) {
  const summary = element(
    "summary",
    "",
    element("span", each.status, each.status),
    element("code", "", each.id),
    element("span", "quiet", kindsOf(each).join(", ")),
    element("span", "quiet", `${each.seconds.toFixed(2)} s`),
  );
  const view = element("details", "", summary);
  const printed = each.output ? [{ kind: "note", message: `It printed:\n${each.output}` }] : [];
  const fill = () =>
    view.childElementCount > 1 || view.append(...[...each.findings, ...printed].map(findingView));
  view.ontoggle = fill;
  if (position < OPEN_AT_FIRST && bad.includes(each.status)) {
    view.open = true;
    fill();
  }
  return view;
}

// The first word of a cell that states a verdict gives it a colour.
const TONES = [
  ["passed", /^(passed|same|caught|ok)\b/],
  ["failed", /^(failed|different|differs|survived|wrong|crash)\b/],
  ["inconclusive", /^(inconclusive|unsupported|missing)\b/],
  ["skipped", /^(skipped|untested)\b/],
  ["known", /^known\b/],
];

function rowView(row) {
  const tone = (text) => TONES.find(([, words]) => words.test(text))?.[0];
  return element("tr", "", ...row.map((text, at) => element("td", at ? tone(text) : "", text)));
}

const caseById = new Map(cases.map((each) => [each.id, each]));

// A row that is a cause opens to show its cases, the least first.
function causeView({ row: [api, cause, count], ids }) {
  const summary = element(
    "summary",
    "cause",
    element("code", "", api),
    element("span", "", cause),
    element("span", "quiet", `${count} ${ids.length > 1 ? "cases" : "case"}`),
  );
  const view = element("details", "", summary);
  const nested = (id, at) => caseView(caseById.get(id), at ? OPEN_AT_FIRST : 0);
  view.ontoggle = () =>
    view.childElementCount > 1 || view.append(element("div", "nested", ...ids.map(nested)));
  return view;
}

// Filters live in the address, so a filtered view can be linked to and reloaded.
const state = new URLSearchParams(location.hash.slice(1));
if (!location.href.includes("#") && tables[0]?.groups.length) state.set("table", 1);
const chosen = (key) => state.get(key) ?? "";

function choose(key, value) {
  if (value) state.set(key, value);
  else state.delete(key);
  history.replaceState(null, "", `#${state}`);
  render();
}

function matching(entries, textOf) {
  const words = chosen("search").toLowerCase().split(/\s+/).filter(Boolean);
  return entries.filter((entry) => words.every((word) => textOf(entry).includes(word)));
}

function chosenCases() {
  const [status, kind] = [chosen("status"), chosen("kind")];
  const textOf = (each) =>
    (each.text ??= [each.id, ...each.findings.map((it) => it.message)].join("\n").toLowerCase());
  const kept = cases.filter(
    (each) => (!status || each.status === status) && (!kind || kindsOf(each).includes(kind)),
  );
  const rank = { run: () => 0, slow: (each) => -each.seconds }[chosen("order")];
  const key = rank ?? ((each) => statuses.indexOf(each.status));
  return matching(kept, textOf).sort((one, other) => key(one) - key(other));
}

function showInPages(parent, entries, view, noun) {
  let shown = 0;
  byId("more").onclick = () => {
    parent.append(...entries.slice(shown, shown + PAGE).map((each, at) => view(each, shown + at)));
    shown = Math.min(shown + PAGE, entries.length);
    byId("count").textContent = `${number(shown)} of ${number(entries.length)} ${noun}`;
    byId("more").hidden = shown === entries.length;
  };
  byId("more").onclick();
}

function render() {
  const table = tables[chosen("table") - 1];
  for (const each of document.querySelectorAll("button[name]")) {
    each.ariaPressed = chosen(each.name) === each.value;
  }
  byId("case-filters").hidden = Boolean(table);
  byId("results").replaceChildren();
  if (!table) return showInPages(byId("results"), chosenCases(), caseView, "cases");
  if (table.groups.length) {
    const causes = table.rows.map((row, at) => ({ row, ids: table.groups[at] }));
    const textOf = (each) => [...each.row, ...each.ids].join("\n").toLowerCase();
    return showInPages(byId("results"), matching(causes, textOf), causeView, "causes");
  }
  const head = element("tr", "", ...table.columns.map((name) => element("th", "", name)));
  const body = element("tbody");
  byId("results").append(element("table", "", element("thead", "", head), body));
  showInPages(body, matching(table.rows, (row) => row.join("\n").toLowerCase()), rowView, "rows");
}

function button(name, value, className, label) {
  const made = Object.assign(element("button", className, label), { type: "button", name, value });
  made.onclick = () => choose(name, chosen(name) === made.value ? "" : made.value);
  return made;
}

const counts = tally(cases.map((each) => each.status));
for (const status of statuses.filter((each) => counts.has(each))) {
  const count = counts.get(status);
  byId("statuses").append(button("status", status, status, `${number(count)} ${status}`));
  byId("shares").appendChild(element("span", status)).style.flexGrow = count;
}
for (const [kind, count] of [...tally(cases.flatMap(kindsOf))].sort()) {
  byId("kind").append(new Option(`${kind} (${number(count)})`, kind));
}
if (tables.length) {
  const views = tables.map((table, at) => button("table", at + 1, "", table.title));
  byId("views").append(button("table", "", "", "Cases"), ...views);
}
for (const key of ["search", "kind", "order"]) {
  byId(key).value = chosen(key);
  byId(key).addEventListener(key === "search" ? "input" : "change", () => choose(key, byId(key).value));
}
byId("filters").onsubmit = (event) => event.preventDefault();
render();
