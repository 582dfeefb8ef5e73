// The reader's corrections of one recording. They are a list of edits, so that any number can be undone.
// `lines` and `names` are where earlier versions kept theirs.
const noCorrections = () => ({ edits: [], lines: {}, names: [] });
const cellOf = (cells, column) => cells[data.columns.indexOf(column)];

// Each line as it now stands, from the rows' cells. An edit renames a speaker, or replaces all changes of one line.
// Beside its present `text` and `speaker`, a line has:
//   heard    its text when the page was made
//   found    its speaker when the page was made
//   named    what that speaker has since been renamed to
//   isFound  whether the line still belongs to that speaker
function corrected(table, { edits, lines: earlier, names: earlierNames }) {
  const names = new Map(earlierNames), changes = new Map(Object.entries(earlier).map(([index, own]) => [+index, { ...own }]));
  const found = new Set(table.map((cells) => cellOf(cells, "speaker")));
  for (const edit of edits) {
    if ("line" in edit) changes.set(edit.line, { ...edit.changes });
    else {
      for (const speaker of found) if ((names.get(speaker) ?? speaker) === edit.from) names.set(speaker, edit.to);
      for (const own of changes.values()) if (own.speaker === edit.from) own.speaker = edit.to;
    }
  }
  return table.map((cells, index) => {
    const own = changes.get(index) ?? {}, heard = cellOf(cells, "text"), speaker = cellOf(cells, "speaker");
    const named = names.get(speaker) ?? speaker;
    return {
      heard, found: speaker, named, text: own.text ?? heard, speaker: own.speaker ?? named,
      isFound: !("speaker" in own), isRemoved: Boolean(own.isRemoved), isEdited: Object.keys(own).length > 0,
    };
  });
}

function countEdits(lines) {
  const renamed = new Set(lines.filter((line) => line.named !== line.found).map((line) => line.found));
  return renamed.size + lines.filter((line) => line.isEdited).length;
}

// The cells that `run` takes back.
function correctedCells(cells, line) {
  const named = new Map(data.columns.map((column, index) => [column, cells[index]]));
  const flags = named.get("flags").split(" ").filter((flag) => flag && (line.isFound || flag !== "voice_uncertain"));
  named.set("text", line.text).set("speaker", line.speaker).set("flags", [...flags, ...(line.isRemoved ? ["removed"] : [])].join(" "));
  if (line.text !== line.heard) data.predictions.forEach((column) => named.set(column, null));
  return [...named.values()];
}

const saveLabel = (edits, what = "CSV") => (edits ? `Save ${what} with ${counted(edits, "edit")}` : `Save ${what}`);
