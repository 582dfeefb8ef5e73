// The list of utterances: finding, filtering, sorting, and moving through it with one tab stop.
const list = byId("rows");
// Text as the search compares it: in lower case and without accents.
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("’", "'").toLowerCase();

// A pattern for each word that is looked for. What stands in quotes must be whole words.
function searched(typed) {
  return [...folded(typed).matchAll(/["“”„]([^"“”„]+)["“”„]?|([^\s"“”„]+)/g)].map(([, quoted, part]) => {
    const pattern = (quoted?.trim() ?? part).replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    return new RegExp(quoted ? `(?<![\\p{L}\\p{N}])${pattern}(?![\\p{L}\\p{N}])` : pattern, "u");
  });
}

const lines = {
  items: rows.map(() => make("li")),
  shown: rows,
  current: null,
  following: true,
  // Each mode of the page sets these.
  content: () => [],
  onChoose: () => {},
  filters: [],
  order: () => 0,

  draw(row) {
    this.items[row.index].replaceChildren(...this.content(row));
  },

  refresh() {
    const words = searched(byId("search").value);
    const hasWords = (text) => words.every((word) => word.test(text));
    this.shown = rows.filter((row) => this.filters.every((keep) => keep(row)) && (!words.length || hasWords(folded(row.text))));
    this.shown.sort(this.order);
    const fragment = document.createDocumentFragment();
    for (const row of this.shown) fragment.append(this.items[row.index]);
    list.replaceChildren(fragment);
    list.scrollTop = 0;
    if (this.following) this.reveal();
    const all = counted(rows.length, "utterance");
    byId("count").textContent = this.shown.length < rows.length ? `${this.shown.length} of ${all}` : all;
    this.highlight(words);
  },

  highlight(words) {
    if (!CSS.highlights) return;
    const marks = new Highlight();
    const rowsToMark = words.length ? this.shown.slice(0, 300) : [];
    for (const row of rowsToMark) {
      const node = this.items[row.index].querySelector(".text")?.firstChild, text = folded(row.text);
      if (!node || text.length !== row.text.length) continue; // offsets in the folded text would not fit the shown one
      for (const word of words) {
        const { index, 0: found } = word.exec(text);
        marks.add(new StaticRange({ startContainer: node, startOffset: index, endContainer: node, endOffset: index + found.length }));
      }
    }
    CSS.highlights.set("found", marks);
  },

  mark(row) {
    if (row === this.current) return;
    this.items[this.current?.index]?.removeAttribute("aria-current");
    this.items[row?.index]?.setAttribute("aria-current", "true");
    this.current = row;
    if (this.following) this.reveal();
  },

  // On a phone the whole page scrolls, and it must open at its top.
  reveal() {
    if (!navigator.userActivation?.hasBeenActive && getComputedStyle(list).overflowY === "visible") return;
    this.items[this.current?.index]?.scrollIntoView({ block: "nearest" });
  },

  // Whoever scrolls is reading, and the list must not snap back.
  follow(following) {
    this.following = following;
    byId("follow").hidden = following || !this.current;
    if (following) this.reveal();
  },

  choose(row) {
    if (!row) return;
    this.onChoose(row);
    this.mark(row);
    this.follow(true);
  },

  step(count) {
    const place = this.shown.indexOf(this.current);
    this.choose(this.shown[Math.min(Math.max(place + count, 0), this.shown.length - 1)]);
  },

  // Whoever searches, filters or sorts is reading too, so playback must not move the list.
  lookThrough() {
    const isPlain = !byId("search").value && [...byId("tools").querySelectorAll("select")].every((menu) => menu.selectedIndex <= 0);
    this.follow(isPlain);
    this.refresh();
  },

  addMenu(label, choices) {
    const menu = make("select", { ariaLabel: label, autocomplete: "off", onchange: () => this.lookThrough() }, ...choices.map(([value, text]) => option(value, text)));
    byId("tools").append(menu);
    return menu;
  },
};

const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
const isTyping = ({ target }) => target.matches("input, textarea, select");
const shortcuts = { "/": () => byId("search").focus(), " ": () => player.toggle() };

addEventListener("keydown", (event) => {
  const isNative = event.target.matches("video, summary, a, button") && [" ", "Enter"].includes(event.key);
  if (isTyping(event) || isNative || event.ctrlKey || event.metaKey || event.altKey) return;
  const isReadingDetails = event.key.startsWith("Page") && lines.items[lines.current?.index]?.querySelector(".details");
  if (isReadingDetails) return; // which may be longer than the screen, and scroll as any text does
  if (event.key in STEPS) lines.step(STEPS[event.key]);
  else if (Object.hasOwn(shortcuts, event.key.toLowerCase())) shortcuts[event.key.toLowerCase()]();
  else return;
  event.preventDefault();
});
rows.forEach((row) => {
  lines.items[row.index].onclick = ({ target }) => {
    if (!target.closest("button, form, .details") && getSelection().isCollapsed) lines.choose(row);
  };
});
byId("search").oninput = () => lines.lookThrough();
byId("search").onkeydown = (event) => {
  if (!["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  list.focus({ preventScroll: true });
  lines.choose(lines.shown[0]);
};
byId("follow").onclick = () => lines.follow(true);
for (const gesture of ["wheel", "touchmove"]) addEventListener(gesture, () => lines.follow(false), { passive: true });
list.addEventListener("pointerdown", ({ target }) => {
  if (target === list) lines.follow(false); // its scroll bar
});
// The player's own controls would keep the keys to themselves after a click.
for (const change of ["play", "pause", "seeked"]) {
  video.addEventListener(change, () => {
    if (document.activeElement === video && video.matches(":hover")) list.focus({ preventScroll: true });
  });
}
