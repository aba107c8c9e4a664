// How the search went: its candidates, progress, money and judge.

function candidatesSection(run) {
  const key = shadeLegend(run, run.range, ["unmeasured", "no trials"], ["rejected", "rejected"]);
  const row = (each) => [
    chip(run, each),
    each.parent ? each.headline : "The starting agent",
    run.estimate(each),
    run.score(each.score),
    whole(each.trials.length),
    money(each.usdPerTrial),
  ];
  const headings = ["Candidate", "Change", ">Estimate", ">Mean", ">Trials", ">Cost per trial"];
  const hint = "An estimate is the strategy's view, ± one standard error. Means rest on different tasks, so compare them with care.";
  return section(
    "candidates",
    "Candidates",
    h(
      "div.columns.explorer",
      card("Tree", `The top row leads to the ${run.bestName}. Click a candidate, or use the arrow keys.`, treeView(run), key),
      candidatePanel(run),
    ),
    run.measured.length > 1 && card("Standings", hint, table(run, "standings", headings, run.measured, row, 5)),
  );
}

function progressSection(runs, key) {
  const band = runs.length === 1 ? ", ± one standard error" : " by each run's own strategy";
  const direction = runs[0].lowerIsBetter ? " Lower is better." : "";
  return section(
    "progress",
    "Progress",
    h("p.hint", `The leader's estimate on the search tasks${band}. A leader is partly lucky, so only the held-out verdict counts.${direction}`),
    h(
      "div.columns",
      card("Against dollars", "", progressChart(runs, "usd")),
      card("Against time", "", progressChart(runs, "seconds")),
    ),
    key,
  );
}

function moneySection(run) {
  const jobs = groupBy(run.jobs, (job) => job.account);
  const accounts = run.spentBy.filter(([account, , usd]) => usd || jobs.has(account));
  const sentenceCase = (text) => text[0].toUpperCase() + text.slice(1);
  const bar = h(
    "div.bar",
    accounts.map(([account, name, usd]) =>
      h(`i.${account}`, { style: { width: `${(100 * usd) / (run.budget || 1)}%` }, tip: () => `${money(usd)} on ${name}` }),
    ),
  );
  const row = ([account, name, usd]) => [
    [h(`i.swatch.${account}`), sentenceCase(name)],
    jobs.has(account) ? whole(jobs.get(account).length) : "–",
    money(usd),
    run.spent ? `${Math.round((100 * usd) / run.spent)}%` : "–",
  ];
  return section(
    "money",
    "Money and time",
    h(
      "div.columns.narrow-first",
      card("Where the money went", `${money(run.spent)} of ${money(run.budget)}`, bar, table(run, "money", ["On", ">Jobs", ">Cost", ">Share"], accounts, row)),
      card("Jobs", "A row for each worker. Click a job for its trace.", timelineChart(run), legend(accounts.filter(([account]) => jobs.has(account)))),
    ),
  );
}

function judgeSection(run) {
  if (!run.judging.length) return null;
  const hint = "Noise in the trials pulls agreement towards 50%, even for a perfect judge.";
  return section(
    "judge",
    "Judge",
    h(
      "div.columns.narrow-first",
      card("Was it right?", "", run.judging.map((sentence) => h("p.prose", sentence)), h("p.hint", hint)),
      card("Rank against measured score", "The judge's favourite is on the left. Larger dots had more trials.", judgeChart(run)),
    ),
  );
}

function rejectedSection(run) {
  const rejected = run.candidates.filter((candidate) => candidate.state === "rejected");
  if (!rejected.length) return null;
  const row = (each) => [chip(run, each), each.reason, h("span.hint", each.headline)];
  const hint = `${whole(rejected.length)} of ${count(run.candidates.length - 1, "candidate")}`;
  return section("rejected", "Rejected", card("Children that were turned away", hint, table(run, "rejected", ["Candidate", "Why", "What it tried"], rejected, row, 8)));
}
