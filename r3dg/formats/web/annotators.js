// Who is labelling. The browser keeps labels apart by person and by set of choices, and each tab has its own person.
const PREFIX = `r3dg ${data.id} by `, THIS_TAB = `r3dg ${data.id} annotator`;
const keyOf = (name) => PREFIX + JSON.stringify([name.toLowerCase(), data.choices]);

// Earlier versions kept everyone's labels in one entry.
function takeOverEarlierLabels() {
  const key = `r3dg ${data.earlier_id}`;
  for (const [by, labels] of Object.entries(stored(key)?.labels ?? {})) {
    const name = by.slice("by ".length) || "Unnamed";
    localStorage.setItem(keyOf(name), JSON.stringify({ name, labels: { ...labels, ...stored(keyOf(name))?.labels } }));
  }
  localStorage.removeItem(key);
}

const allWork = () => ifStorable(() => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).sort().map(stored)) ?? [];

// On a page with other choices, a person starts from those of their labels that are still among them.
function workOf(typed) {
  const own = allWork().filter(({ name }) => name.toLowerCase() === typed.toLowerCase());
  const fitting = own.flatMap(({ labels }) => Object.entries(labels)).filter(([, label]) => [...data.choices, REJECTED].includes(label));
  return stored(keyOf(typed)) ?? { name: own[0]?.name ?? typed, labels: Object.fromEntries(fitting) };
}

const annotator = {
  onChosen: () => {},

  become(typed) {
    work.key = keyOf(typed);
    ifStorable(() => sessionStorage.setItem(THIS_TAB, typed));
    this.onChosen(workOf(typed));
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
    const known = [...new Set(allWork().map(({ name }) => name))].map(workOf).map(({ name, labels }) =>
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
