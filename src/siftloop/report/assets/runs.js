// Several runs side by side.

function sideBySide(runs, sameTasks) {
  const name = (run) => [h(`i.swatch.${seriesOf(run.number)}`), link(run.name, () => showRun(run.number))];
  const row = (run) => {
    const { verdict } = run;
    const measured = verdict?.interval;
    return [
      [name(run), h("p.hint", `${run.strategy} · seed ${run.seed}`)],
      outcomeBadge(run),
      measured ? fromTo(run.score(verdict.before_score), run.score(verdict.after_score)) : "–",
      measured ? h("strong", run.gap(verdict.gain)) : "–",
      measured && h("div.interval", { tip: () => confidence(verdict) }, intervalChart(run, runs)),
      measured ? fromTo(money(verdict.before_usd_per_task), money(verdict.after_usd_per_task)) : "–",
      [money(run.spent), h("p.hint", ofBudget(run))],
      [duration(run.seconds), h("p.hint", count(run.candidates.length - 1, "candidate"))],
    ];
  };
  const headings = [
    "Run",
    "Verdict",
    ">Held-out score",
    ">Gain",
    "Interval",
    ">Cost per task",
    ">Spent",
    ">Time",
  ];
  return [
    h(
      "section",
      h("h1", `${count(runs.length, "run")} side by side`),
      h(
        "p.details",
        "Each interval sets a run's pick against its own start. One run of each strategy is little evidence on which strategy is better.",
      ),
      !sameTasks &&
        h(
          "p.notice",
          "These runs differ in their tasks or in what was held out, so their scores are not comparable.",
        ),
      runs.some((run) => run.scripted) && scriptedNote(),
      h(
        "div.card.runs",
        table(runs[0], "runs", headings, runs, row, runs.length, (run) => run.number),
      ),
    ),
    progressSection(runs, legend(runs.map((run) => [seriesOf(run.number), run.name]))),
  ];
}
