// The selected candidate: its change, its votes, its trials and its failures.

function candidatePanel(run) {
  const candidate = run.selected;
  const trials = candidate.trials.length + candidate.heldOut.length;
  const tabs = {
    Change: [null, changeTab],
    Votes: [candidate.votes.length, votesTab],
    Trials: [trials, trialsTab],
    Failures: [null, failuresTab],
  };
  const tab = Object.hasOwn(tabs, address.tab) ? address.tab : "Change";
  const choose = (name) => go({ section: "candidates", candidate: candidate.id, tab: name });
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
      h("span.hint", originOf(run, candidate)),
    ),
    candidate.state === "rejected" && rejection(run, candidate),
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
          { "aria-pressed": String(name === tab), onclick: () => choose(name) },
          name,
          size != null && h("span.hint", ` ${whole(size)}`),
        ),
      ),
    ),
    tab === "Trials" && trials > 0 && trialControls(run, candidate),
    scroller(`${candidate.id}/${tab}`, tab, tabs[tab][1](run, candidate)),
  );
}

function originOf(run, { parent, donor, byHand }) {
  if (!parent) return "the starting agent";
  if (donor) return ["a merge of ", chip(run, parent), " and ", chip(run, donor)];
  return [byHand ? "added by hand, as a change to " : "child of ", chip(run, parent)];
}

function rejection(run, candidate) {
  const notice = (text) => h("p.prose.notice.rejection", text || candidate.reason);
  const draw = (sections) => notice(sectionNamed(sections, "Rejected"));
  return withText(run, `change/${candidate.id}`, draw, candidate.state, () => notice());
}

function changeTab(run, candidate) {
  if (!candidate.parent) return nothing("This is the agent as it was given.");
  const view = ([title, text]) =>
    title === "Diff"
      ? diffView(run, `diff/${candidate.id}`, text)
      : title !== "Rejected" && rationaleView(text);
  const trace = (label, job) => job && h("button.more", { onclick: () => openJob(run, job) }, label);
  return [
    withText(run, `change/${candidate.id}`, (sections) => sections.map(view), candidate.state),
    candidate.copied > 0 &&
      h("p.notice", `Its files hold the text of ${count(candidate.copied, "search task")}.`),
    run.tries[candidate.job] && triesTable(run, candidate),
    run.jobs[candidate.job]?.kind === "propose" && trace("The improver's trace", run.jobs[candidate.job]),
    trace("The start check", candidate.check),
  ];
}

function triesTable(run, candidate) {
  const tries = run.tries[candidate.job].map((number) => run.jobs[number]);
  const row = (job) => [
    link(job.task, () => openJob(run, job)),
    h("span.hint", job.kind === "try" ? "a draft" : "the final copy"),
    run.score(job.score),
  ];
  const headings = ["The improver's tries, in order", "On", ">Score"];
  return table(run, `tries/${candidate.id}`, headings, tries, row, 10, (job) => job.number);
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
  return table(
    run,
    `votes/${candidate.id}`,
    ["Vote and reasoning"],
    candidate.votes,
    vote,
    10,
    (job) => job.number,
  );
}

/** Markdown's headings, bold and code are shown as such. All of it stays text. */
function rationaleView(text) {
  const inline = (line) =>
    line
      .split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/)
      .map((piece, n) =>
        n % 2 === 0
          ? piece
          : piece[0] === "`"
            ? h("code", piece.slice(1, -1))
            : h("strong", piece.slice(2, -2)),
      );
  const prose = (piece) =>
    piece.split(/^#{1,6} +(.*)$/m).map((each, n) => (n % 2 ? h("strong", inline(each)) : inline(each)));
  return h(
    "p.prose.rationale",
    text.split(/^```.*\n([^]*?)\n```$/m).map((piece, n) => (n % 2 ? h("code", piece) : prose(piece))),
  );
}
