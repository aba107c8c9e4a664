// Long texts: from the file itself, or from the server when the page is live. See `report/texts.py`.

const packedTexts = document.getElementById("texts");
const LIVE = !packedTexts;
const DIFF_LINES = 400;
const fetched = new Map();
let unpacked;

/** For each run: its texts by key, and a sentence on what was left out. */
const packed = (run) => (unpacked ??= JSON.parse(packedTexts.textContent))[run.number];

/** An element that shows `draw(sections)` as soon as the text is at hand. */
function withText(run, key, draw, version = "") {
  const holder = h("div.text");
  const show = (sections, otherwise) => fill(holder, sections ? draw(sections) : nothing(otherwise));
  if (!LIVE)
    return show(packed(run)[0][key], "Left out to keep this file small. siftloop view has everything.");
  const address = `texts/${run.number}/${key}?${version}-${run.verdict ? "open" : "sealed"}`;
  if (fetched.has(address)) return show(fetched.get(address));
  fetch(address)
    .then((response) => response.json())
    .then((sections) => show(fetched.set(address, sections).get(address)))
    .catch(() => show(null, "This could not be loaded. Is siftloop view still running?"));
  return fill(holder, nothing("Loading…"));
}

function diffView(run, key, diff) {
  const lines = diff.replaceAll("\r\n", "\n").replace(/\n$/, "").split("\n");
  const shown = run.ui.rows[key] ?? DIFF_LINES;
  const files = [];
  let [before, after, inHunk] = [0, 0, false];
  for (const [index, line] of lines.entries()) {
    const [file, hunk] = [files.at(-1), /^@@ -(\d+)\S* \+(\d+)/.exec(line)];
    const row = (kind, ...numbers) =>
      index < shown &&
      file.rows.push(
        h(
          `div.row.${kind}`,
          [0, 1].map((n) => h("span.at", numbers[n])),
          h("code", line),
        ),
      );
    if (line.startsWith("diff --git ")) {
      const names = line.slice("diff --git ".length);
      files.push({
        name: /^"?a\/(.*)"? "?b\/\1"?$/.exec(names)?.[1] ?? names,
        rows: [],
        added: 0,
        removed: 0,
      });
      inHunk = false;
    } else if (hunk) {
      [before, after, inHunk] = [+hunk[1], +hunk[2], true];
      row("hunk");
    } else if (!inHunk) {
      if (!/^(index|---|\+\+\+) /.test(line)) row("hunk");
    } else if (line[0] === "+") {
      row("added", null, after++);
      file.added++;
    } else if (line[0] === "-") {
      row("removed", before++);
      file.removed++;
    } else if (line[0] === " ") row("same", before++, after++);
    else row("hunk");
  }
  const more = () => {
    run.ui.rows[key] = shown * 5;
    view.replaceWith(diffView(run, key, diff));
  };
  const view = h(
    "div.diff",
    files.map(({ name, rows, added, removed }) =>
      h(
        "div.file",
        h("div.name", h("code", name), h("span.good", `+${added}`), h("span.bad", `−${removed}`)),
        rows,
      ),
    ),
    lines.length > shown &&
      h("button.more", { onclick: more }, `Show more (${count(lines.length - shown, "line")} left)`),
  );
  return view;
}

function openJob(run, job) {
  if (job.kind === "verdict" && !run.verdict) return;
  const dialog = document.querySelector("dialog");
  const [title, facts] = run.describe(job);
  const draw = (sections) =>
    sections.length
      ? sections.map(([name, text]) =>
          h(
            "details",
            { open: text.length < 6000 || name === "Calls" ? "" : null },
            h("summary", name),
            h("pre", text),
          ),
        )
      : nothing("Nothing was recorded.");
  const key = `${job.account === "judge" ? "vote" : "trace"}/${job.number}`;
  fill(
    dialog,
    h(
      "div.top",
      h("div", h("h3", { id: "job" }, title), h("p.hint", facts)),
      h("button.more", { onclick: () => dialog.close() }, "Close"),
    ),
    job.end == null ? nothing("This job has not ended.") : withText(run, key, draw),
  );
  dialog.showModal();
}
