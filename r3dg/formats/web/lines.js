// The list of utterances: finding, filtering, sorting, and moving through it with one tab stop.
const list = byId("rows");
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("’", "'").toLowerCase();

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
    const words = folded(byId("search").value).split(/\s+/).filter(Boolean);
    const hasWords = (text) => words.every((word) => text.includes(word));
    this.shown = rows.filter((row) => this.filters.every((keep) => keep(row)) && (!words.length || hasWords(folded(row.text))));
    this.shown.sort(this.order);
    const fragment = document.createDocumentFragment();
    for (const row of this.shown) fragment.append(this.items[row.index]);
    list.replaceChildren(fragment);
    list.scrollTop = 0;
    const all = counted(rows.length, "utterance");
    byId("count").textContent = this.shown.length < rows.length ? `${this.shown.length} of ${all}` : all;
    this.highlight(words);
  },

  highlight(words) {
    if (!CSS.highlights) return;
    const marks = new Highlight();
    for (const row of words.length ? this.shown.slice(0, 300) : []) {
      const node = this.items[row.index].querySelector(".text")?.firstChild, text = folded(row.text);
      for (const word of node && text.length === row.text.length ? words : []) {
        const start = text.indexOf(word);
        marks.add(new StaticRange({ startContainer: node, startOffset: start, endContainer: node, endOffset: start + word.length }));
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

  reveal() {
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

  addMenu(label, choices) {
    const menu = make("select", { ariaLabel: label, onchange: () => this.refresh() }, ...choices.map(([value, text]) => option(value, text)));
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
byId("search").oninput = () => lines.refresh();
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
