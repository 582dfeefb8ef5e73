// Editing the report's lines. What is typed is kept unless the reader cancels it.
const corrections = {
  state: null,

  load() {
    this.state = work.load(noCorrections());
    this.apply();
  },

  apply() {
    corrected(rows.map((row) => row.cells), this.state).forEach((line, index) => Object.assign(rows[index], line));
  },

  add(edit) {
    this.state.edits.push(edit);
    this.commit();
  },

  commit() {
    this.apply();
    work.keep(this.state);
  },

  correct(row, text, speaker, isRemoved = false) {
    const changes = {};
    if (text && text !== row.heard) changes.text = text;
    if (speaker && speaker !== row.named) changes.speaker = speaker;
    if (isRemoved) changes.isRemoved = true;
    const isSame = (changes.text ?? row.heard) === row.text && (changes.speaker ?? row.named) === row.speaker && isRemoved === row.isRemoved;
    if (!isSame) this.add({ line: row.index, changes });
  },

  // Returns the edit that it took back.
  undo() {
    const edit = this.state.edits.pop();
    this.commit();
    return edit;
  },

  save() {
    const table = rows.map((row) => correctedCells(row.cells, row));
    work.save(`${data.media[0].name.replace(/\.\w+$/, "")}-corrected.csv`, [data.columns, ...table]);
  },
};

let rowInEditor = null;
let keepOpenEditor = () => {}; // keeps what is typed in the open editor, if there is one, and closes it
addEventListener("pagehide", () => {
  keepOpenEditor();
  if (document.activeElement.matches(".lane input")) document.activeElement.onchange();
});

function editor(row, done) {
  const text = make("textarea", { value: row.text, ariaLabel: "Text", dir: "auto", rows: 3 });
  const speaker = make("input", { value: row.speaker ?? "", ariaLabel: "Speaker", placeholder: "Speaker" });
  const others = [...new Set(rows.map((one) => one.speaker))].filter((name) => name && name !== row.speaker).slice(0, 8);
  const close = () => {
    rowInEditor = null;
    keepOpenEditor = () => {};
    done();
  };
  const finish = (newText, newSpeaker, isRemoved) => {
    corrections.correct(row, newText.replace(/\s+/g, " ").trim(), newSpeaker.trim(), isRemoved);
    close();
  };
  rowInEditor = row;
  keepOpenEditor = () => finish(text.value, speaker.value, row.isRemoved || !text.value.trim());
  const form = make("form", { className: "editor" }, text, speaker,
    ...others.map((name) => button(`→ ${name}`, () => finish(text.value, name), { title: `Give this line to ${name}` })),
    make("button", { className: "primary" }, "Keep"), button("Cancel", close),
    row.isRemoved ? "" : button("Remove line", () => finish(text.value, speaker.value, true)),
    row.isEdited ? button("Restore line", () => finish("", "")) : "");
  form.onsubmit = (event) => {
    event.preventDefault();
    keepOpenEditor();
  };
  form.onkeydown = (event) => {
    if (event.key === "Escape") close();
    else if (event.key === "Enter" && event.target === text && !event.isComposing) form.requestSubmit();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return form;
}
