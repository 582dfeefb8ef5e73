// A folder's index. Each table's order is kept in the address, so that Back returns to it.
const { recordings } = data;
const linked = (recording) => (recording.href ? make("a", { href: recording.href }, recording.video) : recording.video);

// A column is [title, value, show]: `value(item)` is what it is sorted by, and `show(value, item)` is a cell's content.
function drawTable(id, items, columns) {
  const body = make("tbody");
  const cell = (item, [, value, show]) => make("td", {}, (value(item) ?? null) === null ? "" : show(value(item), item));
  const lines = new Map(items.map((item) => [item, make("tr", {}, ...columns.map((column) => cell(item, column)))]));
  const heads = columns.map(([title], index) =>
    make("th", { scope: "col" }, button(title, () => sortBy(index, heads[index].ariaSort === "ascending" ? -1 : 1), { className: "quiet" })));
  const address = () => new URLSearchParams(location.hash.slice(1));

  function sortBy(index, sign) {
    const value = (item) => columns[index][1](item) ?? null;
    const compare = (a, b) => {
      if (a === null || b === null) return Number(a === null) - Number(b === null); // empty cells come last either way
      return sign * (typeof a === "number" ? a - b : a.localeCompare(b, undefined, { numeric: true }));
    };
    for (const head of heads) head.ariaSort = null;
    heads[index].ariaSort = sign > 0 ? "ascending" : "descending";
    items.sort((a, b) => compare(value(a), value(b)));
    for (const item of items) body.append(lines.get(item));
    const orders = address();
    orders.set(id, sign * (index + 1)); // the column counted from 1, and negative if descending
    history.replaceState(null, "", `#${orders}`);
  }

  for (const line of lines.values()) body.append(line);
  byId(id).append(make("thead", {}, make("tr", {}, ...heads)), body);
  const kept = Number(address().get(id));
  if (columns[Math.abs(kept) - 1]) sortBy(Math.abs(kept) - 1, Math.sign(kept));
}

function meanWithInterval(model, figures) {
  const [mean, low, high] = ["", "_low", "_high"].map((end) => figures[model.name + end]);
  const place = (score) => `${(100 * (Math.min(Math.max(score, -3), 3) + 3)) / 6}%`;
  const range = make("i"), point = make("b");
  Object.assign(range.style, { left: place(low ?? mean), right: `calc(100% - ${place(high ?? mean)})` });
  point.style.left = place(mean);
  const title = low === null ? "Too few utterances for an interval" : `95% interval: ${signed(low)} to ${signed(high)}`;
  const label = labelOfMean(model, mean);
  return make("span", { className: "mean", title }, verdict(model, { score: mean, label }), make("span", { className: "scale" }, range, point));
}

const scoreColumns = models.map((model) => [model.name, ({ figures }) => figures[model.name], (_, { figures }) => {
  if (!model.classes.length) return meanWithInterval(model, figures);
  return make("div", { className: "swatches" }, ...leadingShares(model, model.classes.map((label) => [label, figures[`${model.name}_${label}`]])));
}]);

// The edits that the reader has made on the recordings' own pages.
for (const recording of recordings) {
  recording.lines = corrected(recording.cells, { ...noCorrections(), ...stored(`r3dg ${recording.id}`) });
  recording.edits = countEdits(recording.lines);
}
addEventListener("storage", () => location.reload());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

function saveAll() {
  const table = recordings.flatMap(({ cells, lines }) => lines.map((line, index) => correctedCells(cells[index], line)));
  download("edited.csv", [data.columns, ...table]);
}
const edits = recordings.reduce((sum, recording) => sum + recording.edits, 0);
byId("actions").append(button(saveLabel(edits, "one CSV"), saveAll, { className: edits ? "primary" : "", title: "Score it again with: r3dg-pipeline run edited.csv -o corrected.csv" }));

const nameNow = ({ lines }, speaker) => lines.find((line) => line.found === speaker)?.named ?? speaker;
const speakers = recordings.flatMap((recording) =>
  recording.speakers.map((figures) => ({ recording, figures: { ...figures, speaker: nameNow(recording, figures.speaker) } })));
drawTable("speakers", speakers, [
  ["Speaker", ({ figures }) => figures.speaker ?? "Unknown", (name, { figures }) =>
    make("span", { className: "person" }, figures.portrait ? make("img", { src: figures.portrait, alt: "" }) : make("span", { className: "initial" }, initials(name)), name)],
  ["Recording", ({ recording }) => recording.video, (_, { recording }) => linked(recording)],
  ["Talks", ({ figures }) => figures.seconds, clock],
  ...scoreColumns,
]);
drawTable("recordings", recordings.filter(({ href }) => href), [
  ["Recording", ({ video }) => video, (_, recording) => linked(recording)],
  ["Length", ({ duration }) => duration, clock],
  ["Utterances", ({ figures }) => figures.utterances, String],
  ...scoreColumns,
  ["Face seen", ({ faces }) => faces, percent],
  ["Words heard clearly", ({ alignment }) => alignment, percent],
  ["Need a look", ({ flagged }) => flagged, String],
  ["Edits", (recording) => recording.edits || null, String],
]);

const problems = recordings.filter(({ problem }) => problem).sort((a, b) => Boolean(a.href) - Boolean(b.href));
byId("problems").hidden = !problems.length;
for (const recording of problems) {
  byId("problems").lastChild.append(make("li", {}, ...(recording.problem.startsWith(recording.video) ? [] : [linked(recording), ": "]), make("span", { className: recording.href ? "" : "failed" }, recording.problem)));
}
byId("summary").textContent = `${recordings.filter(({ href }) => !href).length} failed · Figures are weighted by speaking time · Select a heading to sort by it`;
