// The reader's corrections of texts and speakers, and the CSV file that `run` takes back.
for (const row of rows) Object.assign(row, { heard: row.text, found: row.speaker });

const corrections = {
  // `lines` are by row. `names` are pairs of a speaker as found and the new name.
  state: null,

  load() {
    this.state = work.load({ lines: {}, names: [] });
    this.apply();
  },

  apply() {
    const names = new Map(this.state.names);
    for (const row of rows) {
      const own = this.state.lines[row.index] ?? {};
      row.text = own.text ?? row.heard;
      row.isFound = !("speaker" in own);
      row.speaker = row.isFound ? names.get(row.found) ?? row.found : own.speaker;
    }
  },

  commit() {
    this.apply();
    work.keep(this.state);
  },

  correct(row, text, speaker) {
    const own = {}, named = new Map(this.state.names).get(row.found) ?? row.found;
    if (text && text !== row.heard) own.text = text;
    if (speaker && speaker !== named) own.speaker = speaker;
    if (Object.keys(own).length) this.state.lines[row.index] = own;
    else delete this.state.lines[row.index];
    this.commit();
  },

  rename(speaker, name) {
    const names = new Map(this.state.names);
    for (const row of rows.filter((one) => one.speaker === speaker)) {
      if (row.isFound) names.set(row.found, name);
      else this.state.lines[row.index].speaker = name;
    }
    this.state.names = [...names].filter(([found, now]) => found !== now);
    this.commit();
  },

  isEdited(row) {
    return row.index in this.state.lines;
  },

  count() {
    return Object.keys(this.state.lines).length + this.state.names.length;
  },

  save() {
    const table = rows.map((row) => {
      const cells = new Map(data.columns.map((column, index) => [column, row.cells[index]]));
      cells.set("text", row.text).set("speaker", row.speaker);
      if (row.text !== row.heard) data.predictions.forEach((column) => cells.set(column, null));
      if (!row.isFound) cells.set("flags", row.flags.filter((flag) => flag !== "voice_uncertain").join(" "));
      return [...cells.values()];
    });
    work.save(`${data.media[0].name.replace(/\.\w+$/, "")}-corrected.csv`, [data.columns, ...table]);
  },
};

function editor(row, done) {
  const text = make("textarea", { value: row.text, ariaLabel: "Text", dir: "auto", rows: 3 });
  const speaker = make("input", { value: row.speaker ?? "", ariaLabel: "Speaker", placeholder: "Speaker" });
  const others = [...new Set(rows.map((one) => one.speaker))].filter((name) => name && name !== row.speaker).slice(0, 8);
  const finish = (newText, newSpeaker) => {
    corrections.correct(row, newText.replace(/\s+/g, " ").trim(), newSpeaker.trim());
    done();
  };
  const form = make("form", { className: "editor" }, text, speaker,
    ...others.map((name) => button(`→ ${name}`, () => finish(text.value, name), { title: `Give this line to ${name}` })),
    make("button", { className: "primary" }, "Keep"), button("Cancel", done),
    corrections.isEdited(row) ? button("Undo my edits", () => finish("", "")) : "");
  form.onsubmit = (event) => {
    event.preventDefault();
    finish(text.value, speaker.value);
  };
  form.onkeydown = (event) => {
    if (event.key === "Escape") done();
    else if (event.key === "Enter" && event.target === text && !event.isComposing) form.requestSubmit();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return form;
}
