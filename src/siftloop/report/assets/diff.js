// A git diff, file by file.

const DIFF_LINES = 400;
const FEWEST_FILE_LINES = 12;
const ESCAPES = { a: 7, b: 8, t: 9, n: 10, v: 11, f: 12, r: 13, '"': 34, "\\": 92 };

/** Git writes an unusual name in quotes, with C's escapes for its bytes. */
function unquote(name) {
  if (name[0] !== '"') return name;
  const byteOf = (code) => ESCAPES[code] ?? parseInt(code, 8);
  return name
    .slice(1, -1)
    .replace(/(?:\\(?:[0-7]{3}|.))+/g, (escapes) =>
      new TextDecoder().decode(
        Uint8Array.from(escapes.matchAll(/\\([0-7]{3}|.)/g), ([, code]) => byteOf(code)),
      ),
    );
}

function parseFile(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@ ") || line.startsWith("[... "));
  const header = lines.splice(0, firstHunk < 0 ? lines.length : firstHunk);
  const fact = (start) => header.find((line) => line.startsWith(start))?.slice(start.length);
  // Unless the file was renamed, the first line holds its name twice.
  const names = fact("diff --git ");
  const name = fact("rename to ")
    ? `${unquote(fact("rename from "))} → ${unquote(fact("rename to "))}`
    : unquote(names.slice(0, (names.length - 1) / 2)).slice("a/".length);
  const facts = [
    fact("new file") && "new",
    fact("deleted file") && "deleted",
    fact("rename to ") && "renamed",
    fact("new mode ") && (fact("new mode ") === "100755" ? "now executable" : "no longer executable"),
    fact("Binary files") && "binary",
  ].filter(Boolean);
  let [before, after] = [0, 0];
  const rows = lines.map((line) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after] = [+hunk[1], +hunk[2]];
    if (line[0] === "+") return { line, kind: "added", after: after++ };
    if (line[0] === "-") return { line, kind: "removed", before: before++ };
    return line[0] === " "
      ? { line, kind: "same", before: before++, after: after++ }
      : { line, kind: "hunk" };
  });
  return { name, facts, rows };
}

function diffView(run, key, diff) {
  const files = diff
    .replaceAll("\r\n", "\n")
    .split(/(?<=\n)(?=diff --git )/)
    .map(parseFile);
  const total = files.reduce((sum, { rows }) => sum + rows.length, 0);
  const share =
    total <= DIFF_LINES ? total : Math.max(Math.floor(DIFF_LINES / files.length), FEWEST_FILE_LINES);
  return h(
    "div.diff",
    files.length > 1 &&
      h(
        "p.links",
        files.map(({ name }, n) => link(name, (event) => revealFile(event.target, n))),
      ),
    files.map((file) => part(() => fileView(run, `${key}/${file.name}`, file, share))),
  );
}

function revealFile(from, number) {
  const box = from.closest(".scroll");
  box.scrollIntoView({ block: "nearest" });
  box.scrollBy(0, topOf(from.closest(".diff").querySelectorAll(".file")[number]) - topOf(box));
}

function fileView(run, key, { name, facts, rows }, first) {
  const shown = run.ui.rows[key] ?? first;
  const tally = (kind) => rows.filter((row) => row.kind === kind).length;
  const more = ({ target }) => {
    run.ui.rows[key] = Math.max(shown * 5, 2 * DIFF_LINES);
    update(target);
  };
  const row = ({ line, kind, before, after }) =>
    h(`div.row.${kind}`, h("span.at", before), h("span.at", after), h("code", line));
  const why = facts.includes("binary")
    ? "Its content is not text."
    : facts.includes("new") || facts.includes("deleted")
      ? "The file is empty."
      : "Its content is unchanged.";
  return h(
    "div.file",
    { "data-key": name },
    h(
      "div.name",
      h("code", name),
      facts.map((fact) => badge(fact)),
      rows.length > 0 && [h("span.good", `+${tally("added")}`), h("span.bad", `−${tally("removed")}`)],
    ),
    rows.length ? rows.slice(0, shown).map(row) : h("p.hint", why),
    rows.length > shown &&
      h("button.more", { onclick: more }, `Show more (${count(rows.length - shown, "line")} left)`),
  );
}
