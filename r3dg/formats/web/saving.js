// What a page keeps in the browser, and how it leaves as a CSV file.

// A browser may refuse all storage to a page that it opens from disk.
function ifStorable(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

const stored = (key) => ifStorable(() => JSON.parse(localStorage.getItem(key)));

function download(name, table) {
  const guard = new RegExp(`^(?:${data.guard})`);
  const cell = (value) => {
    const text = typeof value === "string" && guard.test(value) ? `'${value}` : String(value ?? "");
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = table.map((cells) => `${cells.map(cell).join(",")}\r\n`);
  make("a", { href: URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })), download: name }).click();
}
