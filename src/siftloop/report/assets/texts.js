// Long texts: from the file itself, or from the server when the page is live. See `report/texts.py`.

const packedTexts = document.getElementById("texts");
const LIVE = !packedTexts;
const LEFT_OUT = "Left out to keep this file small. siftloop view has everything.";
let unpacked;

/** For each run: its texts by key, and a sentence on what was left out. */
const packed = (run) => (unpacked ??= JSON.parse(packedTexts.textContent))[run.number];

/** `{value, loading, note}`. While a newer `version` loads, the older value stands, so nothing flickers. */
function textOf(run, key, version) {
  if (!LIVE) return { value: packed(run)[0][key], note: LEFT_OUT };
  const entry = (run.ui.texts[key] ??= {});
  const wanted = `${version} ${Boolean(run.verdict)}`;
  if (entry.version !== wanted && !entry.loading) {
    Object.assign(entry, { version: wanted, loading: true, note: "Loading…" });
    fetch(`texts/${run.number}/${key}`, { signal: AbortSignal.timeout(LONGEST_WAIT_MS) })
      .then((response) => response.json())
      .then((value) => Object.assign(entry, { value, failed: false }))
      .catch(() => {
        Object.assign(entry, {
          failed: true,
          note: "This could not be loaded. Is siftloop view still running?",
        });
      })
      .then(released)
      .then(() => {
        entry.loading = false;
        update(...document.querySelectorAll(".text[aria-busy]"));
      });
  }
  return entry;
}

/** Whether any text had failed to load. Those are asked for again when they are next drawn. */
function forgetFailedTexts(run) {
  const failed = Object.values(run.ui.texts).filter((entry) => entry.failed);
  for (const entry of failed) Object.assign(entry, { failed: false, version: null });
  return failed.length > 0;
}

/** An element that shows `draw(...texts)` as soon as the texts of these keys are at hand. */
function withText(run, keys, draw, version = "", otherwise = nothing) {
  return part(() => {
    const entries = [keys].flat().map((key) => textOf(run, key, version));
    const missing = entries.find(({ value }) => !value);
    return h(
      "div.text",
      { "aria-busy": entries.some(({ loading }) => loading) ? "true" : null },
      missing ? otherwise(missing.note) : draw(...entries.map(({ value }) => value)),
    );
  });
}

const sectionNamed = (sections, name) => sections.find(([title]) => title === name)?.[1] ?? "";
