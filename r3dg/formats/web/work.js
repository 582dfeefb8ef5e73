// What the reader has entered. It is kept in the browser at once, and leaves it as a CSV file.
const { rows } = data;
rows.forEach((row, index) => (row.index = index));

const work = {
  key: `r3dg ${data.id}`,
  isKept: true, // false once the browser has refused to store it
  unsaved: false, // changed since the last download

  load(empty) {
    return { ...empty, ...stored(this.key) };
  },

  keep(state) {
    this.unsaved = true;
    try {
      localStorage.setItem(this.key, JSON.stringify(state));
    } catch {
      this.isKept = false;
      byId("summary").textContent = "This browser stores nothing for this page, so save before you close it.";
    }
  },

  // Another tab with the same page must not write its older state over this one's.
  onChangeElsewhere(reload) {
    addEventListener("storage", (event) => event.key === this.key && reload());
  },

  save(name, table) {
    download(name, table);
    this.unsaved = false;
  },
};

addEventListener("beforeunload", (event) => work.unsaved && !work.isKept && event.preventDefault());
