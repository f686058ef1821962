// Draws a page from its data. Text from a file goes only into textContent and title.
//
// about: kind ("listing", "diff" or "census"), names, summary and notes.
// rows:  layer and rest, which make the path; what; and for a tensor elements and bytes.
//        stats is [min, max, mean, std, bins, concerns].
//        A diff adds state, distance, cosine, maxAbs, remark, isFloat, whatB and statsB.
//        A census adds isTie, sides, and outvoted, the starts and ends of runs of inputs.
"use strict";

const byId = (id) => document.getElementById(id);
const { rows, about } = JSON.parse(byId("data").textContent);
const [MIN, MAX, MEAN, STD, BINS, CONCERNS] = [0, 1, 2, 3, 4, 5];
const ROW_HEIGHT = 28;

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Numbers as text

const count = (n) => (n == null ? "" : n.toLocaleString("en"));
const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function real(x, digits = 3) {
  if (x == null) return "";
  const isPlain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e5);
  return isPlain ? String(+x.toPrecision(digits)) : x.toExponential(digits - 1);
}

function size(bytes) {
  if (bytes == null) return "";
  const unit = Math.min(6, Math.floor(Math.log10(bytes || 1) / 3));
  return unit ? `${(bytes / 1000 ** unit).toFixed(1)} ${" KMGTPE"[unit]}B` : `${bytes} B`;
}

function runsOf(row) {
  const bounds = row.outvoted ?? [];
  return bounds.flatMap((start, i) => (i % 2 ? [] : [[start, bounds[i + 1] - 1]]));
}

const range = ([first, last]) => (first === last ? `${first}` : `${first} to ${last}`);

// The second side is a line over the first, on one scale. Roots keep the thin tails visible.
function histogram(row) {
  const sides = [row.stats, row.statsB].filter((stats) => stats?.[MIN] != null);
  if (!sides.length) return "";
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const low = Math.min(...sides.map((stats) => stats[MIN])) / 2;
  const span = Math.max(...sides.map((stats) => stats[MAX])) / 2 - low;
  const place = (x, otherwise) => (span ? (100 * (x / 2 - low)) / span : otherwise);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 100 20");
  svg.setAttribute("preserveAspectRatio", "none");
  sides.forEach((stats, side) => {
    const start = Math.min(98, place(stats[MIN], 0));
    const step = Math.max(2, place(stats[MAX], 100) - start) / stats[BINS].length;
    const most = Math.max(...stats[BINS]);
    const tops = stats[BINS].map((n) => `V${n ? 19 - 18 * Math.sqrt(n / most) : 20}h${step}`);
    const path = svg.appendChild(make("path"));
    path.setAttribute("d", `M${start} 20${tops.join("")}V20`);
    path.setAttribute("class", side ? "second" : "");
  });
  return svg;
}

// The table

const isChanged = (row) => row.state !== "equal" && row.state !== "allowed";

function tagsOf(row) {
  if (about.kind === "census") return [row.isTie ? "tie" : "outvoted"];
  if (about.kind === "diff") return [row.state];
  return row.stats?.[CONCERNS] ?? [];
}

function stateText(row) {
  if (row.members) return row.changed ? `${count(row.changed)} of ${count(row.values)}` : "equal";
  return row.remark ? `${row.state} (${row.remark})` : row.state;
}

const column = (title, width, value, show = (x) => x ?? "", className = "") =>
  ({ title, width, value, show, className });
const numeric = (title, value, show = (x) => real(x)) =>
  column(title, "82px", value, show, "right");
const statistic = (title, index) => numeric(title, (row) => row.stats?.[index]);
const what = column("Value", "minmax(150px, 1.2fr)", (row) =>
  row.members ? counted(row.values, "key") : row.what + (row.whatB == null ? "" : ` | ${row.whatB}`),
  undefined, "faint");
const elements = column("Elements", "104px", (row) => row.elements, count, "right");
const columns = [column("Key", "minmax(260px, 2.5fr)", (row) => row.path), what].concat({
  listing: [
    elements,
    numeric("Size", (row) => row.bytes, size),
    statistic("Min", MIN), statistic("Max", MAX), statistic("Mean", MEAN), statistic("Std", STD),
    column("Histogram", "110px", null, histogram),
    column("Concerns", "130px", (row) => row.tags.join(", ") || null, undefined, "alert"),
  ],
  diff: [
    elements,
    column("State", "110px", stateText),
    numeric("Rel. L2", (row) => row.distance),
    numeric("Cosine", (row) => row.cosine, (x) => real(x, 6)),
    numeric("Max abs", (row) => row.maxAbs),
    column("A filled, B outlined", "150px", null, histogram),
  ],
  census: [
    numeric("Sides", (row) => row.sides, count),
    column("Outvoted inputs", "2fr", (row) => (row.isTie ? "a tie" : runsOf(row).map(range).join(", "))),
  ],
}[about.kind]);

// A module sums up its members, and takes the largest of their distances.
function buildTree() {
  const branch = (name) => ({ name, members: [], named: new Map(), values: 0, changed: 0, tags: [] });
  const root = branch("");
  for (const row of rows) {
    const names = row.path.match(/[^./]*[./]|[^./]+/g) ?? ["(top level)"];
    row.name = names.splice(Math.min(32, names.length - 1)).join("");
    let at = root;
    for (let i = 0; ; i++) {
      at.values++;
      at.changed += isChanged(row);
      if (row.bytes != null) {
        at.elements = (at.elements ?? 0) + row.elements;
        at.bytes = (at.bytes ?? 0) + row.bytes;
      }
      if (row.distance != null && row.isFloat !== false)
        at.distance = Math.max(at.distance ?? 0, row.distance);
      for (const tag of row.tags) if (!at.tags.includes(tag)) at.tags.push(tag);
      if (i === names.length) break;
      if (!at.named.has(names[i])) at.members.push(at.named.set(names[i], branch(names[i])).get(names[i]));
      at = at.named.get(names[i]);
    }
    at.members.push(row);
  }
  return root;
}

// A module with only one member shares its line.
function membersOf(module, depth) {
  return module.members.map((member) => {
    let label = member.name;
    while (member.members?.length === 1) label += (member = member.members[0]).name;
    return Object.assign(member, { label: member.members ? label.slice(0, -1) : label, depth });
  });
}

function openLines(module, depth = 0, lines = []) {
  for (const member of membersOf(module, depth)) {
    lines.push(member);
    if (member.isOpen) openLines(member, depth + 1, lines);
  }
  return lines;
}

function openFirstLevels(root) {
  let shown = root.members.length;
  const waiting = membersOf(root, 0);
  for (const module of waiting) {
    if (!module.members || /\d$/.test(module.label)) continue;
    if (shown + module.members.length > 150) continue;
    module.isOpen = true;
    shown += module.members.length;
    waiting.push(...membersOf(module, 0));
  }
}

const view = { tag: null, sortBy: null, descending: false, lines: [], isFlat: false };
let tree;

function sorted(found) {
  const keys = new Map(found.map((row) => [row, view.sortBy.value(row)]));
  return found.sort((a, b) => {
    const [x, y] = [keys.get(a), keys.get(b)];
    if (x == null || y == null) return (x == null) - (y == null);
    return ((x > y) - (x < y)) * (view.descending ? -1 : 1);
  });
}

function update() {
  const words = byId("search").value.toLowerCase().split(" ").filter(Boolean);
  view.isFlat = Boolean(words.length || view.tag || view.sortBy);
  const found = !view.isFlat ? rows : rows.filter((row) => {
    row.searched ??= `${row.path} ${row.what}`.toLowerCase();
    return (!view.tag || row.tags.includes(view.tag)) && words.every((w) => row.searched.includes(w));
  });
  view.lines = !view.isFlat ? openLines(tree) : view.sortBy ? sorted(found) : found;
  byId("count").textContent = `${count(found.length)} of ${counted(rows.length, "key")}`;
  byId("body").style.height = `${view.lines.length * ROW_HEIGHT}px`;
  for (const button of byId("filters").children) button.ariaPressed = button.value === view.tag;
  columns.forEach((each, i) => {
    const arrow = each !== view.sortBy ? "" : view.descending ? " ▾" : " ▴";
    byId("head").children[i].textContent = each.title + arrow;
  });
  drawLines();
}

function change(settings) {
  Object.assign(view, settings);
  byId("table").scrollTop = 0;
  update();
}

function keyCell(row, index) {
  if (view.isFlat) return element("span", row.path, { title: row.path });
  const cell = !row.members ? element("span", row.label, { title: row.path })
    : element("button", `${row.isOpen ? "▾" : "▸"} ${row.label}`, { ariaExpanded: !!row.isOpen });
  cell.style.paddingLeft = `${2 * row.depth + (row.members ? 0 : 2)}ch`;
  if (row.members) {
    cell.id = `line${index}`;
    cell.onclick = () => {
      row.isOpen = !row.isOpen;
      update();
      byId(cell.id).focus();
    };
  }
  return cell;
}

// Only the lines in sight exist, so their number does not matter.
function drawLines() {
  const first = Math.floor(byId("table").scrollTop / ROW_HEIGHT);
  const lines = view.lines.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT));
  byId("body").replaceChildren(...lines.map((row, i) => {
    const line = element("div", "", { className: "row", role: "row" });
    line.style.top = `${(first + i) * ROW_HEIGHT}px`;
    line.append(keyCell(row, first + i));
    for (const { value, show, className } of columns.slice(1)) {
      const cell = line.appendChild(element("span", "", { className, role: "cell" }));
      cell.append(show(value ? value(row) : row));
      cell.title = cell.textContent;
    }
    return line;
  }));
}

function sortBy(chosen) {
  const first = chosen.className === "right";
  if (view.sortBy !== chosen) change({ sortBy: chosen, descending: first });
  else change(view.descending === first ? { descending: !first } : { sortBy: null });
}

function setUpTable() {
  byId("table").style.setProperty("--columns", columns.map(({ width }) => width).join(" "));
  byId("head").append(...columns.map((each) => element(each.value ? "button" : "span", "", {
    className: each.className === "right" ? "right" : "",
    onclick: each.value && (() => sortBy(each)),
  })));
  for (const [tag, tagged] of groupBy(rows.flatMap((row) => row.tags), (tag) => tag)) {
    const onclick = () => change({ tag: view.tag === tag ? null : tag });
    byId("filters").append(element("button", `${tag}: ${count(tagged.length)}`, { value: tag, onclick }));
  }
  byId("search").oninput = () => change({});
  byId("table").onscroll = window.onresize = drawLines;
  tree = buildTree();
  openFirstLevels(tree);
  update();
}

// The maps

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

// At most `most` places, each for a run of neighbouring groups.
function axis(groups, most) {
  const all = [...groups];
  const run = Math.ceil(all.length / most);
  return Array.from({ length: Math.ceil(all.length / run) }, (_, i) => {
    const own = all.slice(i * run, (i + 1) * run);
    const label = own[0][0] + (own.length > 1 ? ` and ${count(own.length - 1)} more` : "");
    return { label, rows: own.flatMap(([, members]) => members) };
  });
}

const sign = (text, className) => element("div", text, { className: `cell ${className}` });

function shade(share) {
  const cell = sign("", "");
  cell.style.background = `oklch(${0.95 - 0.62 * share} ${0.08 + 0.07 * share} ${100 + 190 * share})`;
  return cell;
}

function label(text, className, most) {
  const shown = text.length > most ? `…${text.slice(-most)}` : text;
  return element("div", shown, { title: text, className: `label ${className}` });
}

function drawMap(title, across, down, cellOf, legend) {
  byId("map").hidden = false;
  byId("map").firstElementChild.textContent = title;
  byId("legend").append(...legend);
  const grid = byId("grid");
  grid.style.gridTemplateColumns = `max-content repeat(${across.length}, minmax(14px, 44px))`;
  grid.append(element("div"), ...across.map((place) => label(place.label, "top", 20)));
  for (const line of down) {
    grid.append(label(line.label, "", 44));
    across.forEach((place, i) => {
      const { cell, text, search } = cellOf(line, i) ?? { cell: sign("", "") };
      if (text) cell.title = `${line.label}\n${place.label}\n${text}`;
      if (search != null) cell.onclick = () => {
        byId("search").value = search;
        change({ tag: null });
        byId("list").scrollIntoView();
      };
      grid.append(cell);
    });
  }
}

function drawHeatMap() {
  const tensors = rows.filter((row) => row.bytes != null && row.isFloat !== false);
  const distances = tensors.map((row) => row.distance).filter((x) => x > 0).sort((a, b) => a - b);
  const [low, high] = [distances[0], distances.at(-1)];
  const share = (x) => (high > low ? Math.max(0, Math.log(x / low) / Math.log(high / low)) : 0.5);
  const kindOf = (row) => row.rest.slice(1).replace(/(^|\.)\d+(?=\.)/g, "$1*") || "(itself)";
  const layers = axis(groupBy(tensors, (row) => row.layer), 64);
  layers.forEach((layer, i) => layer.rows.forEach((row) => (row.place = i)));
  const kinds = axis(groupBy(tensors, kindOf), 40);
  const cellOf = (kind, i) => {
    kind.byPlace ??= groupBy(kind.rows, (row) => row.place);
    const own = kind.byPlace.get(i);
    if (!own) return null;
    const weight = (row) => (isChanged(row) ? (row.distance ?? Infinity) : row.state === "equal" ? -2 : -1);
    const worst = own.reduce((a, b) => (weight(b) > weight(a) ? b : a));
    const cell = !isChanged(worst) ? sign(worst.state === "equal" ? "=" : "≈", "quiet")
      : worst.distance == null ? sign("!", "loud") : shade(share(worst.distance));
    return { cell, text: real(worst.distance) || stateText(worst), search: worst.path };
  };
  const ramp = [real(low), ...[0, 0.25, 0.5, 0.75, 1].map(shade), real(high)];
  if (!tensors.some(isChanged)) return;
  drawMap("Relative distance ‖A − B‖ / ‖B‖, by layer and kind of tensor", layers, kinds, cellOf, [
    ...(distances.length ? ramp : []),
    sign("=", "quiet"), "unchanged", sign("≈", "quiet"), "allowed to differ",
    sign("!", "loud"), "differs, without a distance",
  ]);
}

function drawCensusMap() {
  let run = 1;
  while (run * 64 < about.names.length) run *= 2;
  const inputs = Array.from({ length: Math.ceil(about.names.length / run) }, (_, i) => {
    const bounds = [i * run, Math.min(about.names.length, (i + 1) * run) - 1];
    return { bounds, label: (run === 1 && about.names[i] ? `${about.names[i]}: ` : "") + range(bounds) };
  });
  const cellOf = (layer, i) => {
    const [first, last] = inputs[i].bounds;
    layer.runs ??= [...new Map(layer.rows.flatMap(runsOf).map((r) => [range(r), r])).values()];
    layer.hasTie ??= layer.rows.some((row) => row.isTie);
    const own = layer.runs.filter(([start, end]) => start <= last && end >= first);
    const search = layer.rows[0].layer;
    if (own.length)
      return { cell: sign("×", "loud"), text: `outvoted: ${own.map(range).join(", ")}`, search };
    return { cell: sign(layer.hasTie ? "?" : "·", "quiet"), text: layer.hasTie ? "a tie" : "agrees", search };
  };
  drawMap("The layers that differ, by input", inputs, axis(groupBy(rows, (row) => row.layer), 48), cellOf,
    [sign("×", "loud"), "outvoted", sign("?", "quiet"), "a tie", sign("·", "quiet"), "agrees"]);
}

function drawHeader() {
  const tensors = rows.filter((row) => row.bytes != null).length;
  const [title, summary] = {
    listing: [about.names[0],
      `${counted(tensors, "tensor")}, ${counted(tree.elements ?? 0, "element")}, ${size(tree.bytes ?? 0)}`],
    diff: [`A: ${about.names[0]} \u2003 B: ${about.names[1]}`,
      `Differences: ${count(tree.changed)} of ${counted(rows.length, "key")}`],
    census: [counted(about.names.length, "input"), `They disagree at ${counted(rows.length, "key")}`],
  }[about.kind];
  document.title = byId("title").textContent = title;
  byId("summary").textContent = about.summary || summary;
  byId("notes").hidden = !about.notes.length;
  byId("notes").firstElementChild.textContent = `Not covered: ${counted(about.notes.length, "part")}`;
  for (const note of about.notes) byId("notes").lastElementChild.append(element("li", note));
}

for (const row of rows) {
  row.path = row.layer + row.rest;
  row.tags = tagsOf(row);
}
setUpTable();
drawHeader();
if (about.kind === "diff") drawHeatMap();
if (about.kind === "census" && rows.length) drawCensusMap();
