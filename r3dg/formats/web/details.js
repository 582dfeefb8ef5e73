// An opened utterance: its flags, and where each score came from.
const PARTS = { text: "words", audio: "voice", face: "face" };
const isSerious = (flag) => data.serious.includes(flag);

function bar(start, end, style) {
  const element = make("i");
  Object.assign(element.style, { left: `${100 * start}%`, width: `${100 * (end - start)}%`, ...style });
  return element;
}

function modelFacts(row, model) {
  const { score, label, probabilities } = row.scores[model.name], looks = row.details_by_model[model.name], facts = [];
  const value = probabilities ? (chance) => `${label} would have ${percent(chance)}` : (other) => `it would be ${signed(other)}`;
  if (probabilities) facts.push(["Chances", make("div", { className: "swatches" }, ...leadingShares(model, Object.entries(probabilities)))]);
  else if (score !== null) facts.push(["Score", `${signed(score)} ${label ?? ""}`]);
  const alone = readings(model, row.scores[model.name]);
  if (alone.length) facts.push(["Each part alone", make("div", { className: "swatches" }, ...alone)]);
  for (const [part, other] of Object.entries(looks?.without ?? {})) facts.push([`Without the ${PARTS[part]}`, value(other)]);
  for (const [part, spans] of Object.entries(looks?.windows ?? {})) {
    const share = (time) => (time - row.start) / (row.end - row.start);
    const title = spans.map(([start, end]) => `${start.toFixed(1)} to ${end.toFixed(1)} s`).join(", ");
    const bars = spans.map(([start, end]) => bar(share(start), share(end), { opacity: Math.min(0.35, 3 / spans.length) }));
    facts.push([`Moments of the ${PARTS[part]} used`, make("div", { className: "strip", title, role: "img", ariaLabel: title }, ...bars)]);
  }
  return make("section", {}, make("h3", {}, model.name), make("dl", {}, ...facts.flatMap(([term, fact]) => [make("dt", {}, term), make("dd", {}, fact)])));
}

function details(row) {
  const notes = row.flags.map((flag) => make("li", { className: isSerious(flag) ? "warning" : "soft" }, data.flags[flag]));
  const spoken = row.flags.includes("translated") && row.cells[data.columns.indexOf("spoken_text")];
  if (spoken) notes.push(make("li", {}, "As spoken: ", make("bdi", {}, spoken)));
  if (row.face_coverage) notes.push(make("li", { className: "soft" }, `The speaker's face is seen ${percent(row.face_coverage)} of the time.`));
  const hasStrips = Object.values(row.details_by_model).some(({ windows }) => Object.keys(windows).length);
  const hasAnyResult = ({ name }) => {
    const { score = null, readings: parts } = row.scores[name] ?? {};
    return score !== null || Object.values(parts ?? {}).some(Boolean);
  };
  return make("div", { className: "details" },
    make("ul", {}, ...notes),
    ...models.filter(hasAnyResult).map((model) => modelFacts(row, model)),
    hasStrips ? make("small", {}, "A strip runs from this line's start to its end, and has more colour where the model kept more. It does not explain the score.") : "");
}
