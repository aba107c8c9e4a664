// Keeps the live page current, and says so when it cannot.

const POLL_MS = 2000;
/** A server that is silent for this long counts as cut off, until it answers. */
const SILENCE_MS = 5000;
const LONGEST_WAIT_MS = 60_000;

function statusBadge() {
  if (!LIVE) return null;
  const runs = shownRun() ? [shownRun()] : page.runs;
  const going = runs.filter((run) => run.state === "running");
  const stopped = runs.find((run) => run.state !== "finished");
  let [text, tone] = stopped ? [stopped.state, "unsure"] : ["ended", "plain"];
  if (page.cutOff) [text, tone] = ["cut off", "bad"];
  else if (page.waiting) [text, tone] = ["waiting", "plain"];
  else if (going.length)
    [text, tone] = [going.every((run) => run.checking) ? "held-out check" : "live", "live"];
  return h("span.status", { role: "status" }, badge(text, tone));
}

function cutOff(why) {
  if (page.cutOff) return;
  // With no version, the next answer brings the true state back.
  Object.assign(page, { cutOff: why, version: "" });
  for (const run of page.runs.filter((each) => each.state === "running")) {
    const sentence = `Cut off: ${run.best.id} led when the run was last seen; that is not confirmed.`;
    Object.assign(run, { state: "cut off", checking: false, sentence });
  }
  draw();
}

async function poll() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  // A large run is asked less often, so that watching it does not slow it down.
  setTimeout(
    poll,
    page.cutOff ? POLL_MS : Math.min(Math.max(POLL_MS, 5 * (performance.now() - began)), 2 * SILENCE_MS),
  );
}

async function refresh() {
  const silence = setTimeout(cutOff, SILENCE_MS, "siftloop view does not answer.");
  let figures;
  try {
    const response = await fetch(`figures?after=${encodeURIComponent(page.version ?? "")}`, {
      signal: AbortSignal.timeout(LONGEST_WAIT_MS),
    });
    if (!response.ok) return cutOff(await response.text());
    figures = response.status === 200 && (await response.json());
  } catch {
    return cutOff("siftloop view does not answer.");
  } finally {
    clearTimeout(silence);
  }
  await released();
  const retrying = page.runs.filter(forgetFailedTexts).length > 0;
  if (figures) load(figures);
  if (figures || retrying) draw();
}
