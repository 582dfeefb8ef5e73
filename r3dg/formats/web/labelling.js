// The labelling mode: each utterance is played, and one key labels it and moves on.
const REJECTED = "reject", LEAD_SECONDS = 0.15;
const choices = [...data.choices.map((label, index) => [String((index + 1) % 10), label]), ["x", REJECTED]];
const annotator = make("input", { placeholder: "Your name", ariaLabel: "Your name" });
// Labels are kept by annotator, so that two people can share a browser; and by content, so that they outlast new ids.
let state;
const mine = () => state.labels[`by ${state.annotator}`] ?? {};
const labelOf = (row) => mine()[row.key];

function playUtterance(row) {
  player.open(data.media[row.media]);
  player.seek(Math.max(0, row.start - LEAD_SECONDS), row.end + LEAD_SECONDS);
  player.play();
}

function give(label) {
  const row = lines.current;
  if (!row) return;
  state.labels[`by ${state.annotator}`] = { ...mine(), [row.key]: label };
  work.keep(state);
  lines.draw(row);
  const place = lines.shown.indexOf(row), ahead = [...lines.shown.slice(place + 1), ...lines.shown];
  if (label) lines.choose(ahead.find((one) => !labelOf(one)));
  drawPanel();
}

function drawPanel() {
  const row = lines.current, done = rows.filter(labelOf).length;
  const keys = choices.map(([key, label]) => {
    const choice = button(label, () => give(label), { ariaPressed: Boolean(row) && labelOf(row) === label, tabIndex: -1 });
    choice.prepend(make("kbd", {}, key.toUpperCase()));
    return choice;
  });
  byId("panel").replaceChildren(
    make("p", { className: "utterance", dir: "auto" }, row?.text || "(no words)"),
    make("div", { className: "choices" }, ...keys),
    make("progress", { max: rows.length, value: done }));
  if (work.isKept) byId("summary").textContent = `${done} of ${rows.length} labelled${done === rows.length ? ". Save the sheet." : ""}`;
}

function saveSheet() {
  annotator.setCustomValidity(state.annotator ? "" : "The sheet needs your name.");
  if (!annotator.reportValidity()) return;
  const table = rows.map((row) => {
    const label = labelOf(row);
    return [row.id, row.path, row.start, row.end, row.text, label && Number.isFinite(+label) ? +label : label, state.annotator];
  });
  work.save(`labels-${state.annotator}.csv`, [["id", "path", "start", "end", "text", "label", "annotator"], ...table]);
}

annotator.onchange = () => {
  const name = annotator.value.trim(), unnamed = state.labels["by "];
  if (name && unnamed && !state.labels[`by ${name}`]) {
    state.labels[`by ${name}`] = unnamed;
    delete state.labels["by "];
  }
  state.annotator = name;
  annotator.setCustomValidity("");
  work.keep(state);
  start();
};
annotator.addEventListener("keydown", ({ key }) => {
  if (key === "Enter") list.focus();
});

lines.content = (row) => [
  make("div", { className: "meta" }, make("span", { className: "time" }, clock(row.start)), make("span", { className: "soft" }, data.media[row.media].name)),
  make("div", { className: "text", dir: "auto" }, row.text),
  make("div", { className: "verdicts" }, make("b", { className: labelOf(row) === REJECTED ? "warning" : "" }, labelOf(row) ?? "")),
];
lines.onChoose = (row) => {
  lines.mark(row);
  playUtterance(row);
  drawPanel();
};
const kinds = [["All", () => true], ["Not yet labelled", (row) => !labelOf(row)], ...choices.map(([, label]) => [label, (row) => labelOf(row) === label])];
const kindMenu = lines.addMenu("Show", kinds.map(([text], index) => [index, text]));
lines.filters = [(row) => kinds[kindMenu.selectedIndex][1](row)];
for (const [key, label] of choices) shortcuts[key] = () => give(label);
shortcuts[" "] = () => (video.paused ? playUtterance(lines.current) : video.pause());
shortcuts.backspace = shortcuts.delete = () => give(undefined);
// A held key must not label a run of utterances unheard.
addEventListener("keydown", (event) => event.repeat && !(event.key in STEPS) && event.stopPropagation(), { capture: true });

document.body.classList.add("labelling");
byId("actions").append(annotator, button("Save sheet", saveSheet, { className: "primary" }));
byId("about").append(make("p", { className: "keys" }, "Keys: a digit labels · X rejects · Space plays again · ↑ ↓ move · Backspace clears. Labels stay in this browser; save the sheet, and read it with “r3dg-pipeline labels read DATASET SHEET”."));

function start() {
  state = work.load({ annotator: "", labels: {} });
  annotator.value = state.annotator;
  rows.forEach((row) => lines.draw(row));
  lines.refresh();
  const next = rows.find((row) => !labelOf(row)) ?? rows[0];
  lines.mark(next);
  player.open(data.media[next.media]);
  player.seek(next.start, next.end + LEAD_SECONDS);
  drawPanel();
}
start();
work.onChangeElsewhere(start);
