// The report: the list, the timeline and the player, kept in step.
const opened = new Set();
const hasProblem = (row) => row.flags.some(isSerious);
const isMixed = (flag) => flag === "mixed_signals";
const scoreOf = (row, { name }) => row.scores[name] ?? {};

// Beside other models, a number does not show whose it is.
function namedVerdict(row, model) {
  const shown = verdict(model, scoreOf(row, model));
  return models.length > 1 ? make("span", {}, make("small", { className: "soft" }, `${model.name} `), shown) : shown;
}

lines.content = (row) => {
  const chips = row.flags.filter((flag) => isSerious(flag) || isMixed(flag)).map((flag) => make("span", { className: isMixed(flag) ? "chip" : "chip warning", title: data.flags[flag] }, flag.replaceAll("_", " ")));
  const isStale = row.text !== row.heard || row.isRemoved;
  if (row.isEdited) chips.push(make("span", { className: "chip" }, row.isRemoved ? "removed" : isStale ? "edited, not yet scored again" : "edited"));
  const tools = { tabIndex: -1, className: "quiet" };
  return [
    make("div", { className: "meta" },
      make("span", { className: "time" }, clock(row.start)), make("span", { className: "speaker" }, row.speaker ?? ""), ...chips,
      button("Edit", () => edit(row), tools), button("Details", () => toggleDetails(row), { ...tools, ariaExpanded: opened.has(row) })),
    make("div", { className: row.isRemoved ? "text stale" : "text", dir: "auto" }, row.text),
    make("div", { className: `verdicts ${isStale ? "stale" : ""}` }, ...models.map((model) => namedVerdict(row, model))),
    make("div", { className: `readings ${isStale ? "stale" : ""}` }, ...readings(models[0], scoreOf(row, models[0]))),
    opened.has(row) ? details(row) : "",
  ];
};
lines.onChoose = (row) => player.seek(row.start);

function toggleDetails(row) {
  keepOpenEditor();
  if (!opened.delete(row)) opened.add(row);
  lines.draw(row);
  list.focus({ preventScroll: true });
  lines.items[row.index].scrollIntoView({ block: "nearest" });
}

function edit(row) {
  keepOpenEditor();
  const form = editor(row, () => {
    redraw([row]);
    list.focus({ preventScroll: true });
  });
  lines.draw(row);
  lines.items[row.index].querySelector(".text").replaceWith(form);
  lines.follow(false);
  form.firstChild.focus();
}

function rename(speaker, name) {
  if (name === speaker) return;
  keepOpenEditor();
  const affected = rows.filter((row) => row.speaker === speaker);
  corrections.add({ from: speaker, to: name });
  redraw(affected);
}

function undo() {
  keepOpenEditor();
  const edit = corrections.undo();
  if (edit) redraw("line" in edit ? [rows[edit.line]] : rows);
  if (edit && "line" in edit) lines.choose(rows[edit.line]);
}

function save() {
  keepOpenEditor();
  corrections.save();
}

// A click elsewhere ends a rename. Drawing at once would move or replace what the reader is pressing.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true), { capture: true });
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isPressed = false), { capture: true });

function redraw(changed) {
  if (isPressed) return addEventListener("pointerup", () => setTimeout(redraw, 0, changed), { once: true });
  changed.filter((row) => row !== rowInEditor).forEach((row) => lines.draw(row));
  drawTimeline(rename);
  const speakers = [...new Set(rows.map((row) => row.speaker))].filter(Boolean), chosen = speakerMenu.value;
  speakerMenu.replaceChildren(option("", "Everyone"), ...speakers.map((name) => option(name)));
  speakerMenu.hidden = speakers.length < 2;
  if (speakers.includes(chosen)) speakerMenu.value = chosen;
  else if (chosen) lines.refresh();
  const edits = countEdits(rows);
  undoButton.disabled = !corrections.state.edits.length;
  saveButton.textContent = saveLabel(edits);
  saveButton.className = edits ? "primary" : "";
}

function outlineFace(row, time) {
  const face = byId("face"), frames = row && time <= row.end + 0.2 ? row.face_frames : [];
  // A frame is [time, box], and its box is null where the face was not seen.
  const nearest = frames.reduce((a, b) => (Math.abs(b[0] - time) < Math.abs(a[0] - time) ? b : a), frames[0]);
  face.hidden = !(nearest?.[1] && video.videoWidth);
  if (face.hidden) return;
  const [x, y, width, height] = nearest[1], [pictureWidth, pictureHeight] = data.size;
  const scale = Math.min(video.clientWidth / pictureWidth, video.clientHeight / pictureHeight);
  Object.assign(face.style, {
    left: `${(video.clientWidth - pictureWidth * scale) / 2 + x * scale}px`,
    top: `${(video.clientHeight - pictureHeight * scale) / 2 + y * scale}px`,
    width: `${width * scale}px`,
    height: `${height * scale}px`,
  });
  face.replaceChildren(row.speaker ? make("span", {}, row.speaker) : "");
}

player.onTime = (time) => {
  const { current } = lines, stays = current && current.start <= time + 0.01 && time < current.end - 0.01; // lines may overlap
  lines.mark(stays ? current : rows.findLast((row) => row.start <= time + 0.01));
  movePlayheads(time);
  outlineFace(lines.current, time);
};
new ResizeObserver(() => outlineFace(lines.current, player.time)).observe(video);

const kinds = [["All lines", () => true], ["Need a look", hasProblem], ["Mixed signals", (row) => row.flags.some(isMixed)], ["Edited", (row) => row.isEdited]];
const orders = [["By time", () => 0]];
for (const model of models) {
  const prefix = models.length > 1 ? `${model.name}: ` : "";
  for (const label of model.labels) {
    kinds.push([prefix + label, (row) => scoreOf(row, model).label === label]);
  }
  const value = (row, missing) => scoreOf(row, model).score ?? missing;
  const strength = (row) => (scoreOf(row, model).label === "neutral" ? -1 : 1) * value(row, -2);
  if (model.classes.length) orders.push([`Clearest ${model.name} first`, (a, b) => strength(b) - strength(a)]);
  else orders.push([`Lowest ${model.name} first`, (a, b) => value(a, 1e9) - value(b, 1e9)], [`Highest ${model.name} first`, (a, b) => value(b, -1e9) - value(a, -1e9)]);
}
const speakerMenu = lines.addMenu("Speaker", []);
const kindMenu = lines.addMenu("Show", kinds.map(([text], index) => [index, text]));
const orderMenu = lines.addMenu("Order", orders.map(([text], index) => [index, text]));
lines.filters = [(row) => !speakerMenu.value || row.speaker === speakerMenu.value, (row) => kinds[kindMenu.selectedIndex][1](row)];
lines.order = (a, b) => orders[orderMenu.selectedIndex][1](a, b);
shortcuts.e = () => lines.current && edit(lines.current);
shortcuts.enter = () => lines.current && toggleDetails(lines.current);

shortcuts.u = undo;
addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !isTyping(event)) undo();
});

const undoButton = button("Undo", undo);
const saveButton = button("", save, { title: "Score it again with: r3dg-pipeline run FILE.csv" });
byId("actions").append(data.index ? make("a", { href: data.index }, "All recordings") : "", undoButton, saveButton);
byId("about").append(make("p", { className: "keys" }, "Keys: ↑ ↓ move · Space plays · Enter opens details · E edits · U undoes · / finds, and “quotes” find a whole word. Edits stay in this browser; save them, and score them again with “r3dg-pipeline run FILE.csv”."));
byId("summary").textContent = [clock(data.media[0].duration), counted(rows.length, "utterance"), ...data.notes].join(" · ");

function start() {
  corrections.load();
  redraw(rows);
  lines.refresh();
}
start();
work.onChangeElsewhere(() => {
  corrections.load();
  keepOpenEditor();
  redraw(rows);
});
player.open(data.media[0]);
