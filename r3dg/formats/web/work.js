// What the reader has entered. It is kept in the browser at once, and leaves it as a CSV file.
const { rows } = data;
rows.forEach((row, index) => (row.index = index));

const work = {
  key: `r3dg ${data.id}`,
  isKept: true,
  unsaved: false,

  load(empty) {
    try {
      return { ...empty, ...JSON.parse(localStorage.getItem(this.key)) };
    } catch {
      return empty;
    }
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
    const guard = new RegExp(`^(?:${data.guard})`);
    const cell = (value) => {
      const text = typeof value === "string" && guard.test(value) ? `'${value}` : String(value ?? "");
      return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
    };
    const lines = table.map((cells) => `${cells.map(cell).join(",")}\r\n`);
    make("a", { href: URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })), download: name }).click();
    this.unsaved = false;
  },
};

addEventListener("beforeunload", (event) => work.unsaved && !work.isKept && event.preventDefault());
