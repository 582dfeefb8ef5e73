// A lane for each speaker: a picture, a name, overall figures, and the scores over time.
const duration = rows.reduce((latest, row) => Math.max(latest, row.end), data.media[0].duration) || 1;
const ROOMY_LANES = 2; // with more, each is one line, below one for everyone
const portraits = new Map(data.portraits);
const lasting = (some) => some.reduce((sum, row) => sum + row.end - row.start, 0);
const scoredBy = ({ name }, some) => some.filter((row) => (row.scores[name]?.score ?? null) !== null);

function overall(model, some) {
  const scored = scoredBy(model, some), total = lasting(scored), own = (row) => row.scores[model.name];
  if (!total) return [];
  if (model.classes.length) {
    return leadingShares(model, model.classes.map((label) => [label, lasting(scored.filter((row) => own(row).label === label)) / total]));
  }
  const mean = scored.reduce((sum, row) => sum + own(row).score * (row.end - row.start), 0) / total;
  return [make("span", {}, models.length > 1 ? `mean ${model.name} ` : "mean ", verdict(model, { score: mean, label: labelOfMean(model, mean) }))];
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// One path for each colour, so that thousands of utterances stay light.
function chart(model, some) {
  const paths = new Map(), isClasses = model.classes.length > 0;
  const limit = scoredBy(model, rows).reduce((largest, row) => Math.max(largest, Math.abs(row.scores[model.name].score)), 3);
  for (const row of scoredBy(model, some)) {
    const { score, label } = row.scores[model.name];
    const colour = isClasses ? classColour(model, label) : `var(--${sideOf(label) ?? "faint"})`;
    const [base, top] = isClasses ? [1, -1] : [0, -score / limit];
    paths.set(colour, `${paths.get(colour) ?? ""}M${row.start} ${base}V${top}H${row.end}V${base}Z`);
  }
  const element = svg("svg", { viewBox: `0 -1 ${duration} 2`, preserveAspectRatio: "none", class: isClasses ? "classes" : "signed" });
  for (const [colour, d] of paths) {
    const path = svg("path", { d });
    path.style.color = colour;
    element.append(path);
  }
  return element;
}

function charts(own) {
  const nearest = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect(), time = ((clientX - left) / width) * duration;
    const distance = (row) => Math.max(row.start - time, time - row.end);
    return own.reduce((best, row) => (distance(row) < distance(best) ? row : best));
  };
  const element = make("div", { className: "charts" }, ...models.map((model) => chart(model, own)), make("div", { className: "playhead" }));
  element.onclick = (event) => lines.choose(nearest(event));
  element.onpointermove = (event) => (element.title = `${clock(nearest(event).start)}  ${nearest(event).text}`);
  return element;
}

function lane(speaker, own, rename) {
  const source = own.map((row) => portraits.get(row.found)).find((address, index) => address && own[index].isFound);
  const picture = source ? make("img", { src: source, alt: "" }) : make("span", { className: "initial" }, initials(speaker ?? "?"));
  const name = make("input", { value: speaker ?? "", placeholder: "Unknown speaker", ariaLabel: `Rename ${speaker ?? "the unknown speaker"}`, title: "Type to rename" });
  name.onchange = () => rename(speaker, name.value.trim() || speaker);
  const talk = make("span", { className: "soft" }, `${clock(lasting(own))} in ${counted(own.length, "line")}`);
  const figures = make("div", { className: "swatches" }, talk, ...models.flatMap((model) => overall(model, own)));
  return make("div", { className: "lane", title: figures.textContent }, picture, name, figures, charts(own));
}

function drawTimeline(rename) {
  const kept = rows.filter((row) => !row.isRemoved);
  const lanes = [...Map.groupBy(kept, (row) => row.speaker)].map(([speaker, own]) => lane(speaker, own, rename));
  byId("panel").classList.toggle("crowded", lanes.length > ROOMY_LANES);
  if (lanes.length > ROOMY_LANES) lanes.unshift(make("div", { className: "lane everyone" }, make("b", {}, "Everyone"), charts(kept)));
  const axis = make("div", { className: "axis" }, ...[0, 0.25, 0.5, 0.75, 1].map((share) => make("span", {}, clock(share * duration))));
  const legend = models.flatMap((model) => model.classes.map((label) => swatch(model, label)));
  if (models.length > 1) legend.unshift(make("span", { className: "soft" }, `From the top: ${models.map(({ name }) => name).join(", ")}`));
  byId("panel").hidden = !rows.length;
  byId("panel").replaceChildren(...lanes, axis, make("div", { className: "swatches legend" }, ...legend));
  movePlayheads(player.time);
}

function movePlayheads(time) {
  for (const playhead of byId("panel").querySelectorAll(".playhead")) playhead.style.left = `${(100 * time) / duration}%`;
}
