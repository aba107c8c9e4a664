// A candidate's trials, searched and filtered.

const TYPING_PAUSE_MS = 250;
let typing;

/** By the name in the address: a label, and which trials stay. */
function trialFilters(run, candidate) {
  const against = (side) => {
    const changed = ["trials", "heldOut"].flatMap((which) => {
      const { cells, ...tasks } = run.againstStart(candidate, which);
      return tasks[side].flatMap((task) => cells.get(task).jobs);
    });
    const jobs = new Set(changed);
    return (job) => jobs.has(job);
  };
  return {
    "": ["All trials", () => () => true],
    failed: ["Failed", () => (job) => run.failed(job)],
    passed: ["Passed", () => (job) => !run.failed(job)],
    ended: ["Crashed or stopped", () => (job) => job.ending !== "ok"],
    ...(candidate !== run.start && {
      won: ["Won against the start", () => against("won")],
      lost: ["Lost against the start", () => against("lost")],
    }),
    ...(candidate.heldOut.length > 0 && {
      search: ["Search tasks", () => (job) => job.kind !== "verdict"],
      "held-out": ["Held-out tasks", () => (job) => job.kind === "verdict"],
    }),
  };
}

function trialsSection(run) {
  const { start } = run;
  const list = () =>
    h(
      "div.card",
      { id: "candidate" },
      trialControls(run, start),
      scroller("trials", "Trials", trialsTab(run, start)),
    );
  return section("trials", "Trials", part(list));
}

function trialControls(run, candidate) {
  const filters = trialFilters(run, candidate);
  const choose = (changes) => go({ candidate: candidate.id, ...changes });
  const oninput = ({ target }) => {
    run.ui.typed = target.value;
    clearTimeout(typing);
    typing = setTimeout(() => {
      run.ui.typed = null;
      choose({ find: target.value });
    }, TYPING_PAUSE_MS);
  };
  return h(
    "div.filters",
    h("input", {
      type: "search",
      placeholder: "Search the traces",
      "aria-label": "Search the trials",
      value: run.ui.typed ?? address.find ?? "",
      oninput,
    }),
    h(
      "select",
      {
        "aria-label": "Filter the trials",
        value: Object.hasOwn(filters, address.only) ? address.only : "",
        onchange: ({ target }) => choose({ only: target.value }),
      },
      Object.entries(filters).map(([value, [label]]) => h("option", { value }, label)),
    ),
  );
}

function trialsTab(run, candidate) {
  const all = [...candidate.trials, ...candidate.heldOut];
  if (!all.length) return nothing("It has had no trial.");
  const filters = trialFilters(run, candidate);
  const trials = all.filter(filters[Object.hasOwn(filters, address.only) ? address.only : ""][1]());
  const words = address.find?.trim().toLowerCase();
  const list = (found, note) => [
    (found.length < all.length || note) &&
      h("p.hint", { role: "status" }, `${whole(found.length)} of ${count(all.length, "trial")}.`, note),
    found.length > 0 && trialTable(run, candidate, found),
  ];
  if (!words) return list(trials);
  if (LIVE) {
    const key = `find/${candidate.id}?words=${encodeURIComponent(words.toWellFormed())}`;
    const among = (numbers) => trials.filter((job) => numbers.has(job.number));
    return withText(run, key, (numbers) => list(among(new Set(numbers))), all.length);
  }
  const traceOf = (job) => packed(run)[0][`trace/${job.number}`];
  const holds = (job) =>
    [job.task, ...(traceOf(job) ?? []).map(([, text]) => text)].some((text) =>
      text.toLowerCase().includes(words),
    );
  const unread = trials.filter((job) => !traceOf(job)).length;
  return list(
    trials.filter(holds),
    unread > 0 && ` This file lacks ${count(unread, "trace")}; only their ids were searched.`,
  );
}

function trialTable(run, candidate, trials) {
  const row = (job) => [
    [
      link(job.task, () => openJob(run, job)),
      job.kind === "verdict" && candidate.trials.length > 0 && badge("held out"),
      job.proposal && badge("try"),
      job.ending !== "ok" && badge(job.ending.replaceAll("_", " "), "bad"),
    ],
    run.score(job.score),
    money(job.usd),
    duration(job.end - job.start),
  ];
  const headings = ["Task, worst first", ">Score", ">Cost", ">Time"];
  return table(run, `trials/${candidate.id}`, headings, run.worstFirst(trials), row, 50, (job) => job.number);
}
