// Who is labelling. Each person's labels are kept apart in the browser, and each tab has its own person.
const PREFIX = `r3dg ${data.id} by `, THIS_TAB = `r3dg ${data.id} annotator`;
const keyOf = (name) => PREFIX + name.toLowerCase();

// Version 0.5 kept everyone's labels in one entry.
function takeOverEarlierLabels() {
  const key = `r3dg ${data.earlier_id}`, earlier = JSON.parse(localStorage.getItem(key));
  for (const [by, labels] of Object.entries(earlier?.labels ?? {})) {
    const name = by.slice("by ".length) || "Unnamed", own = JSON.parse(localStorage.getItem(keyOf(name)));
    localStorage.setItem(keyOf(name), JSON.stringify({ name, labels: { ...labels, ...own?.labels } }));
  }
  localStorage.removeItem(key);
}

const earlierWork = () => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort().map((key) => JSON.parse(localStorage[key]));

const annotator = {
  onChosen: () => {},

  become(typed) {
    work.key = keyOf(typed);
    ifStorable(() => sessionStorage.setItem(THIS_TAB, typed));
    this.onChosen(work.load({ name: typed, labels: {} }));
  },

  ask() {
    ifStorable(() => sessionStorage.removeItem(THIS_TAB));
    const field = make("input", { ariaLabel: "Your name", placeholder: "Your name", required: true, pattern: ".*\\S.*", autocomplete: "off" });
    const dialog = make("dialog", { className: "card" });
    let chosen = null;
    const choose = (name) => {
      chosen = name.trim().replace(/\s+/g, " ");
      dialog.close();
      this.become(chosen);
    };
    const known = (ifStorable(earlierWork) ?? []).map(({ name, labels }) =>
      button(`${name}, ${rows.filter((row) => labels[row.key]).length} of ${rows.length} labelled`, () => choose(name)));
    const form = make("form", {}, field, " ", make("button", { className: "primary" }, "Start"));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      choose(field.value);
    });
    dialog.append(make("h2", {}, "Who is labelling?"), form, ...(known.length ? [make("p", { className: "soft" }, "Or go on as"), ...known] : []));
    dialog.addEventListener("keydown", (event) => event.stopPropagation());
    dialog.addEventListener("close", () => (chosen ? dialog.remove() : dialog.showModal()));
    document.body.append(dialog);
    dialog.showModal();
  },

  start() {
    ifStorable(takeOverEarlierLabels);
    const name = ifStorable(() => sessionStorage.getItem(THIS_TAB));
    if (name) this.become(name);
    else this.ask();
  },
};
