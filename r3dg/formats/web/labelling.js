// The labelling mode: each utterance is played, and one key labels it and moves on.
const REJECTED = "reject", LEAD_SECONDS = 0.15;
const MINUS = "-", LETTERS = "abcdefghij";
const NOBODY = { name: "", labels: {} };
let state = NOBODY; // labels are kept by an utterance's content, so that they outlast new ids
let undoable = []; // each change's row, and the label that it had
const labelOf = (row) => state.labels[row.key];

// A digit never gives another number than itself: -2 is typed as - and then 2.
function keysFor(labels) {
  if (labels.every((label) => Number.isInteger(+label) && Math.abs(+label) <= 9)) return labels.map((label) => String(+label));
  if (labels.every((label) => Number.isFinite(+label))) return labels.map((_, index) => LETTERS[index]);
  return labels.map((_, index) => String((index + 1) % 10));
}
const choices = new Map([...keysFor(data.choices).map((key, index) => [key, data.choices[index]]), ["x", REJECTED]]);

function playUtterance(row) {
  player.open(data.media[row.media]);
  player.seek(Math.max(0, row.start - LEAD_SECONDS), row.end + LEAD_SECONDS);
  player.play();
}

function setLabel(row, label) {
  state.labels[row.key] = label;
  work.keep(state);
  lines.draw(row);
}

function give(label) {
  const row = lines.current;
  if (!row || state === NOBODY) return;
  undoable.push([row, labelOf(row)]);
  setLabel(row, label);
  const place = lines.shown.indexOf(row), ahead = [...lines.shown.slice(place + 1), ...lines.shown];
  if (label) lines.choose(ahead.find((one) => !labelOf(one)));
  drawPanel();
}

function undo() {
  if (!undoable.length) return;
  const [row, label] = undoable.pop();
  setLabel(row, label);
  lines.choose(row);
}

function drawPanel() {
  const row = lines.current, done = rows.filter(labelOf).length;
  const keys = [...choices].map(([key, label]) => {
    const choice = button(label, () => give(label), { ariaPressed: Boolean(row) && labelOf(row) === label, tabIndex: -1 });
    choice.prepend(make("kbd", {}, [...key.toUpperCase()].join(" ")));
    return choice;
  });
  byId("panel").replaceChildren(
    make("p", { className: "utterance", dir: "auto" }, row?.text || "(no words)"),
    make("div", { className: "choices" }, ...keys),
    make("progress", { max: rows.length, value: done }));
  undoButton.disabled = !undoable.length;
  if (work.isKept) byId("summary").textContent = `${done} of ${rows.length} labelled${done === rows.length ? ". Save the sheet." : ""}`;
}

function saveSheet() {
  const table = rows.map((row) => {
    const label = labelOf(row);
    return [row.id, row.path, row.start, row.end, row.text, label && Number.isFinite(+label) ? +label : label, state.name];
  });
  work.save(`labels-${state.name}.csv`, [["id", "path", "start", "end", "text", "label", "annotator"], ...table]);
}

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
const kinds = [["All", () => true], ["Not yet labelled", (row) => !labelOf(row)], ...[...choices.values()].map((label) => [label, (row) => labelOf(row) === label])];
const kindMenu = lines.addMenu("Show", kinds.map(([text], index) => [index, text]));
lines.filters = [(row) => kinds[kindMenu.selectedIndex][1](row)];
shortcuts.u = undo;
shortcuts[" "] = () => (video.paused ? playUtterance(lines.current) : video.pause());
shortcuts.backspace = shortcuts.delete = () => give(undefined);

// It comes before the list's own keys, and before a menu that was just used could take a digit for its own.
let isAfterMinus = false;
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, dialog *") || key === "shift" || event.altKey) return;
  const label = choices.get(isAfterMinus && key !== "x" ? MINUS + key : key), isCommand = event.ctrlKey || event.metaKey;
  isAfterMinus = key === MINUS && !isCommand;
  if (event.repeat && !(event.key in STEPS)) return event.stopPropagation(); // a held key must not label a run unheard
  const isUndo = isCommand && key === "z", isPartOfLabel = !isCommand && (label || isAfterMinus);
  if (!isUndo && !isPartOfLabel) return;
  event.preventDefault();
  event.stopPropagation();
  list.focus({ preventScroll: true });
  if (isUndo) undo();
  else if (label) give(label);
}, { capture: true });

function show(own) {
  state = own;
  undoable = [];
  who.textContent = state.name && `${state.name}: change person`;
  who.hidden = state === NOBODY;
  rows.forEach((row) => lines.draw(row));
  lines.refresh();
  const next = rows.find((row) => !labelOf(row)) ?? rows[0];
  lines.mark(next);
  player.open(data.media[next.media]);
  player.seek(next.start, next.end + LEAD_SECONDS);
  drawPanel();
}

function changePerson() {
  if (work.unsaved && !work.isKept) saveSheet(); // nothing else would keep these labels
  video.pause();
  kindMenu.selectedIndex = 0;
  show(NOBODY);
  annotator.ask();
}

const who = button("", changePerson), undoButton = button("Undo", undo);
document.body.classList.add("labelling");
byId("actions").append(who, undoButton, button("Save sheet", saveSheet, { className: "primary" }));
byId("about").append(make("p", { className: "keys" }, "Keys: each button shows its own · X rejects · U undoes · Space plays again · ↑ ↓ move · Backspace clears. Labels stay in this browser; save the sheet, and read it with “r3dg-pipeline labels read DATASET SHEET”."));

annotator.onChosen = (own) => {
  show(own);
  list.focus({ preventScroll: true });
};
work.onChangeElsewhere(() => {
  if (state !== NOBODY) show(work.load(state));
});
show(NOBODY);
annotator.start();
