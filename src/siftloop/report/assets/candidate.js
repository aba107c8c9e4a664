// The selected candidate: its change, its votes and its trials.

function candidatePanel(run) {
  const candidate = run.selected;
  const trials = [...candidate.trials, ...candidate.heldOut];
  const tabs = {
    Change: [null, () => changeTab(run, candidate)],
    Votes: [candidate.votes.length, () => votesTab(run, candidate)],
    Trials: [trials.length, () => trialsTab(run, candidate, trials)],
  };
  const choose = (name) => {
    run.ui.tab = name;
    select(run, candidate);
    document.querySelector("#candidate [aria-pressed=true]").focus();
  };
  const fact = (label, value) => h("div", h("dt", label), h("dd", value));
  const picks = Object.entries(run.otherPicks).filter(([, id]) => id === candidate.id);
  return h(
    "div.card",
    { id: "candidate", tabindex: -1 },
    h(
      "div.title",
      h("h3", candidate.id),
      candidate === run.best && badge(run.bestName, "live"),
      picks.map(([rule]) => badge(`pick by ${rule}`)),
      candidate.state !== "admitted" &&
        badge(candidate.state, candidate.state === "rejected" ? "bad" : "plain"),
      h("span.hint", candidate.parent ? ["child of ", chip(run, candidate.parent)] : "the starting agent"),
    ),
    h(
      "dl",
      fact("Estimate", candidate.estimate == null ? "–" : run.estimate(candidate)),
      fact(`Mean of ${count(candidate.trials.length, "trial")}`, run.score(candidate.score)),
      fact("Cost per trial", money(candidate.usdPerTrial)),
    ),
    h(
      "div.tabs",
      Object.entries(tabs).map(([name, [size]]) =>
        h(
          "button",
          { "aria-pressed": String(name === run.ui.tab), onclick: () => choose(name) },
          name,
          size != null && h("span.hint", ` ${whole(size)}`),
        ),
      ),
    ),
    scroller("candidate", run.ui.tab, tabs[run.ui.tab][1]()),
  );
}

function changeTab(run, candidate) {
  if (!candidate.parent) return nothing("This is the agent as it was given.");
  const part = ([title, text]) =>
    title === "Diff"
      ? diffView(run, `diff/${candidate.id}`, text)
      : h(title === "Rejected" ? "p.prose.notice" : "p.prose", text);
  const trace = (label, job) => job && h("button.more", { onclick: () => openJob(run, job) }, label);
  return [
    withText(run, `change/${candidate.id}`, (sections) => sections.map(part), candidate.state),
    trace("The improver's trace", run.jobs[candidate.job]),
    trace("The start check", candidate.check),
  ];
}

function votesTab(run, candidate) {
  if (!candidate.votes.length) return nothing("No judge has compared it.");
  const vote = (job) => {
    const first = job.candidate === candidate;
    const result = !job.winner
      ? badge("unclear")
      : job.winner === candidate
        ? badge("won", "good")
        : badge("lost", "bad");
    const facts = ` shown ${first ? "first, as A" : "second, as B"}${job.kind === "judge" ? "" : ", strong judge"}`;
    const reasoning = withText(run, `vote/${job.number}`, (sections) =>
      sections.map(([, text]) => h("p.prose", text)),
    );
    return [
      [
        h("p.title", result, "against", chip(run, first ? job.second : job.candidate), h("span.hint", facts)),
        reasoning,
      ],
    ];
  };
  return table(run, `votes/${candidate.id}`, ["Vote and reasoning"], candidate.votes, vote);
}

function trialsTab(run, candidate, trials) {
  if (!trials.length) return nothing("It has had no trial.");
  const row = (job) => [
    [
      link(job.task, () => openJob(run, job)),
      job.kind === "verdict" && badge("held out"),
      job.ending !== "ok" && badge(job.ending.replaceAll("_", " "), "bad"),
    ],
    run.score(job.score),
    money(job.usd),
    duration(job.end - job.start),
  ];
  const worstFirst = trials.sort((a, b) => run.sign * (a.score - b.score) || a.task.localeCompare(b.task));
  return table(
    run,
    `trials/${candidate.id}`,
    ["Task, worst first", ">Score", ">Cost", ">Time"],
    worstFirst,
    row,
    50,
  );
}
