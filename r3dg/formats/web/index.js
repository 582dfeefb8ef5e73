const columns = [
  ["video", "Recording", (value, row) => (row.href ? make("a", { href: row.href }, value) : value)],
  ["duration", "Length", clock],
  ["utterances", "Utterances", String],
  ["overall", "Overall", (value) => (typeof value === "number" ? signed(value) : value)],
  ["faces", "Face seen", percent],
  ["alignment", "Alignment", percent],
  ["flagged", "Flagged", String],
  ["problem", "Problem", (value, row) => make("span", { className: row.href ? "" : "failed" }, value)],
];
const body = make("tbody");
const heads = columns.map(([key, title], index) =>
  make("th", { scope: "col" }, make("button", { onclick: () => sortBy(key, heads[index]) }, title)));
const lines = new Map(data.map((row) => [
  row, make("tr", {}, ...columns.map(([key, , show]) => make("td", {}, row[key] === null ? "" : show(row[key], row)))),
]));

function sortBy(key, head) {
  const sign = head.ariaSort === "ascending" ? -1 : 1;
  for (const other of heads) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, undefined, { numeric: true }));
  data.sort(({ [key]: a }, { [key]: b }) => (a === null || b === null ? (a === null) - (b === null) : sign * order(a, b)));
  for (const row of data) body.append(lines.get(row));
}

for (const line of lines.values()) body.append(line);
byId("listing").append(make("thead", {}, make("tr", {}, ...heads)), body);
byId("summary").textContent = `${data.filter((row) => !row.href).length} failed. Select a heading to sort by it.`;
