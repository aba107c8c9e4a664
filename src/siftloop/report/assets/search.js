// How the search went: its candidates, progress, money and judge.

const LOW_TREE_ROWS = 7;

function candidatesSection(run) {
  const merged = run.candidates.some(({ donor }) => donor) ? [["merge", "a second parent"]] : [];
  const key = shadeLegend(run, run.range, ["unmeasured", "no trials"], ["rejected", "rejected"], ...merged);
  const row = (each) => [
    chip(run, each),
    h("span", { tip: () => each.headline }, each.parent ? clip(each.headline, 70) : "The starting agent"),
    run.estimate(each),
    run.score(each.score),
    whole(each.trials.length),
    money(each.usdPerTrial),
  ];
  const headings = ["Candidate", "Change", ">Estimate", ">Mean", ">Trials", ">Per trial"];
  const hint = "Estimates are the strategy's view, ± one standard error. Means rest on different tasks.";
  const layout = layOut(run);
  const tree = card(
    "Tree",
    `The top row is the lineage of ${run.best.id}. Colours go by rank. Click a candidate, or use the arrow keys.`,
    run.candidates.length > MOST_LABELLED && finder(run),
    treeView(run, layout),
    key,
  );
  const standings =
    run.measured.length > 0 &&
    card("Standings", hint, h("div.standings", table(run, "standings", headings, run.measured, row, 5)));
  // A low tree leaves room for the standings beside the candidate.
  const [beside, below] = layout.rows <= LOW_TREE_ROWS ? [standings, null] : [null, standings];
  return section(
    "candidates",
    "Candidates",
    h(
      "div.columns.explorer",
      h("div.stack", tree, beside),
      part(() => candidatePanel(run)),
    ),
    below,
  );
}

function progressSection(runs, key) {
  const band = runs.length === 1 ? ", ± one standard error" : " by each run's own strategy";
  const direction = runs[0].lowerIsBetter ? " Lower is better." : "";
  return section(
    "progress",
    "Progress",
    h(
      "p.hint",
      `The leader's estimate on the search tasks${band}. A leader is partly lucky, so only the held-out verdict counts.${direction}`,
    ),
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
  const bar = h(
    "div.bar",
    accounts.map(([account, name, usd]) =>
      h(`i.${account}`, {
        style: { width: `${(100 * usd) / (run.spent || 1)}%` },
        tip: () => `${money(usd)} on ${name}`,
      }),
    ),
  );
  const row = ([account, name, usd]) => [
    [h(`i.swatch.${account}`), sentenceCase(name)],
    jobs.has(account)
      ? whole(jobs.get(account).filter((job) => job.kind !== "prepare" && job.kind !== "merge").length)
      : "–",
    money(usd),
    run.spent ? `${Math.round((100 * usd) / run.spent)}%` : "–",
  ];
  return section(
    "money",
    "Money and time",
    h(
      "div.columns.narrow-first",
      card(
        "Where the money went",
        [
          money(run.spent),
          ofBudget(run),
          ".",
          run.saved > 0 && ` Answering repeated calls from the record saved ${money(run.saved)}.`,
          run.unconfirmed > 0 &&
            ` Another ${money(run.unconfirmed)} is held for dropped calls, which may have been billed.`,
        ],
        bar,
        table(run, "money", ["On", ">Jobs", ">Cost", ">Share"], accounts, row, 10, ([account]) => account),
      ),
      card(
        "Jobs",
        "A row for each worker. Click a job for its trace.",
        timelineChart(run),
        legend(accounts.filter(([account]) => jobs.has(account))),
      ),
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
      card(
        "Was it right?",
        "",
        run.judging.map((sentence) => h("p.prose", sentence)),
        h("p.hint", hint),
      ),
      card(
        "Rank against measured score",
        `${count(run.judgeRanking.length, "candidate")} with votes and trials, the judge's favourite on the left. Larger dots had more trials.`,
        judgeChart(run),
      ),
    ),
  );
}

function rejectedSection(run) {
  const rejected = run.candidates.slice(1).filter((candidate) => candidate.state === "rejected");
  if (!rejected.length) return null;
  const row = (each) => [chip(run, each), each.reason, h("span.hint", each.headline)];
  const hint = `${whole(rejected.length)} of ${count(run.candidates.length - 1, "candidate")}`;
  return section(
    "rejected",
    "Rejected",
    card(
      "Children that were turned away",
      hint,
      table(run, "rejected", ["Candidate", "Why", "What it tried"], rejected, row, 8),
    ),
  );
}
