// How the models' scores are named and coloured.
const models = data.models; // each with its name, its classes if it has any, and its labels
const EMOTION_COLOURS = { anger: "#d1452e", disgust: "#6f8f1d", fear: "#9260c9", happy: "#e0a800", sad: "#2f7fc1", surprise: "#14a3a0" };
const OTHER_COLOURS = ["#2f7fc1", "#d55e00", "#009e73", "#cc79a7", "#e0a800", "#9260c9", "#14a3a0", "#6f8f1d"];
const LIMITS = {
  sentiment: "runs from −3 to +3. It learned from reviews and everyday talk, and can miss sarcasm. Outside English, only the words count.",
  emotion: "gives the likeliest of seven, with its chance. It learned words from comments and a sitcom, and voices and faces from actors. In natural speech it is often wrong. Outside English, only the words count.",
  arousal: "is how animated the voice is, from −3 to +3, with calm reading in English near 0. It learned from actors, and lively talk often counts as animated. In other languages, use it only to compare utterances.",
};

function classColour({ classes }, label) {
  if (label === "neutral") return "var(--faint)";
  return Object.hasOwn(EMOTION_COLOURS, label) ? EMOTION_COLOURS[label] : OTHER_COLOURS[classes.indexOf(label) % OTHER_COLOURS.length];
}

function swatch(model, label, text = label) {
  const dot = make("i", { className: "dot" });
  dot.style.background = classColour(model, label);
  return make("span", { className: "swatch" }, dot, text);
}

// The colour of a score's label: that of the upper side, that of the lower side, or none.
// Arousal has its own, since an angry voice must not look positive.
const sideOf = (label) => (["positive", "negative", "animated", "subdued"].includes(label) ? label : undefined);

function labelOfMean({ labels: [high, middle, low] }, mean) {
  if (mean > 0.5) return high;
  return mean < -0.5 ? low : middle;
}

function verdict(model, { score = null, label } = {}) {
  if (score === null) return make("span", { className: "soft" }, "no score");
  if (model.classes.length) {
    const shown = swatch(model, label, `${label}${score < 0.5 ? "?" : ""} ${percent(score)}`);
    shown.classList.toggle("soft", score < 0.5);
    return shown;
  }
  const isPolarity = model.labels[0] === "positive"; // whose sign says as much as its label
  const shown = label && !isPolarity ? `${label} ${signed(score)}` : signed(score);
  return make("b", { className: sideOf(label) ?? "soft", title: label ?? "" }, shown);
}

// What the words, the voice and the face each say alone.
function readings(model, { readings: parts = {} } = {}) {
  const shown = Object.entries(parts).filter(([, reading]) => reading);
  return shown.map(([part, reading]) => make("span", { className: "reading" }, `${part} `, verdict(model, reading)));
}

// `shares` are pairs of a class and its share.
function leadingShares(model, shares) {
  const leading = shares.filter(([, share]) => share >= 0.005).sort((a, b) => b[1] - a[1]).slice(0, 3);
  return leading.map(([label, share]) => swatch(model, label, `${label} ${percent(share)}`));
}

byId("about").append(
  make("p", {}, make("b", {}, "A score describes how something was said, not what a person feels. It is no basis for decisions about people. "),
    ...models.map(({ name }) => `The model “${name}” ${Object.hasOwn(LIMITS, name) ? LIMITS[name] : "is your own checkpoint."} `)),
  make("p", {}, `Made by ${data.made_by || "r3dg-pipeline"}`),
);
