// The first screen: the verdict, or an evaluation's score.

const TONES = {
  better: "good",
  cheaper: "good",
  worse: "bad",
  inconclusive: "unsure",
  unconfirmed: "unsure",
};

const outcomeOf = (run) => run.verdict?.outcome ?? (run.checking ? "checking" : run.state);
const outcomeBadge = (run) =>
  badge(outcomeOf(run), TONES[outcomeOf(run)] ?? (run.state === "running" ? "live" : "plain"));
const tile = (label, value, ...note) =>
  h("div.tile", h("p.label", label), h("p.value", value), h("div.hint", note));
const fromTo = (before, after) => [h("span.before", `${before} → `), after];
const confidence = (verdict) => `${digits(100 * (1 - (verdict.level ?? 0.05)), 6)}% interval`;
const scriptedNote = () =>
  h(
    "p.notice",
    "The model was a scripted stand-in at a pretend price, so this says nothing about real models.",
  );

/** What `eval --out` keeps: one agent, and no search. */
function evaluationSection(run) {
  const { trials, score, usdPerTrial } = run.start;
  const failed = trials.filter((job) => run.failed(job)).length;
  const tiles = [
    tile(
      "Mean score",
      run.score(score),
      `in ${count(trials.length, "trial")} on this page${run.lowerIsBetter ? ", lower is better" : ""}`,
    ),
    tile("Failed", whole(failed), "of those trials"),
    tile("Cost per task", money(usdPerTrial), "in those trials"),
    spentTile(run),
  ];
  return h(
    "section",
    { id: "score" },
    h("div.hero", heading(run)),
    run.scripted && scriptedNote(),
    h("div.tiles", tiles),
    run.warnings.length > 0 && warningList(run),
  );
}

const spentTile = (run) =>
  tile("Spent", [money(run.spent), h("span.before", ofBudget(run))], `in ${duration(run.seconds)}`);

function heading(run) {
  const [word, ...rest] = run.sentence.split(/(?<=^[\w ]+:)/);
  const models = Object.entries(run.models).map(([role, name]) => `${role.replace("_", " ")} ${name}`);
  return h(
    "div",
    h("p.hint", [run.strategy, `seed ${run.seed}`, ...models, run.date].filter(Boolean).join(" · ")),
    h("h1", h(`span.${TONES[outcomeOf(run)] ?? "word"}`, word), rest),
    h("p.details", [run.conclusion, ...run.details].filter(Boolean).join(" ")),
  );
}

function verdictSection(run) {
  const { verdict, best, start } = run;
  const measured = verdict?.interval;
  const direction = run.lowerIsBetter ? ", lower is better" : "";
  const trials = run.candidates.reduce((sum, candidate) => sum + candidate.trials.length, 0);
  const beside = (text) => (best === start ? text(start) : fromTo(text(start), text(best)));
  const tiles = measured
    ? [
        tile(
          "Held-out score",
          fromTo(run.score(verdict.before_score), run.score(verdict.after_score)),
          `${count(verdict.tasks, run.inItems ? "item" : "task")} ${verdict.blind ? "that the search never saw" : "that an earlier verdict had shown"}${direction}`,
        ),
        tile(
          "Cost per task",
          fromTo(money(verdict.before_usd_per_task), money(verdict.after_usd_per_task)),
          "before and after, on the same tasks",
        ),
      ]
    : [
        tile(
          "Search score",
          beside((each) => run.score(each.value)),
          `${best === start ? "of the starting agent" : "an estimate, not confirmed"}${direction}`,
        ),
        tile(
          "Cost per task",
          beside((each) => money(each.usdPerTrial)),
          "in search trials",
        ),
      ];
  const gain =
    measured &&
    h(
      "div.card.gain",
      h("p.label", `Gain${run.shares ? " in points" : ""}, with its ${confidence(verdict)}`),
      h("p.value", run.gap(verdict.gain)),
      intervalChart(run),
    );
  return h(
    "section",
    { id: "verdict" },
    h("div.hero", heading(run), gain),
    run.scripted && scriptedNote(),
    h(
      "div.tiles",
      tiles,
      spentTile(run),
      tile(
        "Candidates",
        whole(run.candidates.length - 1),
        `with ${count(trials, "trial")} on ${count(run.searchTasks, "search task")}`,
      ),
    ),
    verdict && breakdowns(run),
    run.warnings.length > 0 && warningList(run),
    run.notes.length > 0 && noteList(run),
  );
}

/** The verdict's further figures. They are plain means, and none has been tested. */
function breakdowns(run) {
  const { metrics = {}, slices = {}, worse_labels = {}, unmet = [] } = run.verdict;
  const plain = (name) => (value) =>
    value == null
      ? "–"
      : name === "usd"
        ? money(value)
        : `${digits(value, 4)}${name === "seconds" ? " s" : ""}`;
  const share = (value) => `${(100 * value).toFixed(1)}%`;
  const worstFirst = (figures) =>
    Object.entries(figures).sort(([, a], [, b]) => run.sign * (a.after - a.before - (b.after - b.before)));
  const cards = [
    ["Metric", "Means on the held-out tasks", Object.entries(metrics), plain],
    [
      "Slice",
      "The smallest gain first. A small slice moves much by chance.",
      worstFirst(slices),
      () => (value) => run.score(value),
    ],
    [
      "Label",
      "Those that got clearly worse, with the share that was right",
      Object.entries(worse_labels),
      () => share,
    ],
  ].map(([noun, hint, rows, format]) => {
    const row = ([name, { before, after }]) => [
      [name, " ", noun === "Metric" && unmet.includes(name) && badge("condition not met", "bad")],
      ...[before, after].map(format(name)),
    ];
    return (
      rows.length > 0 &&
      card(
        `${noun}s`,
        hint,
        table(run, noun, [noun, ">Before", ">After"], rows, row, 6, ([name]) => name),
      )
    );
  });
  return cards.some(Boolean) && h("div.columns.breakdowns", cards);
}

function warningList(run) {
  return h(
    "details.notice",
    { open: run.warnings.length <= 3 ? "" : null },
    h("summary", count(run.warnings.length, "warning")),
    h(
      "ul",
      run.warnings.map((warning) => h("li", warning)),
    ),
  );
}

function noteList(run) {
  const note = ([seconds, text]) => h("p.prose", h("span.hint", `After ${duration(seconds)}: `), text);
  return card("Notes to the improver", "Each was in the brief of every later proposal.", run.notes.map(note));
}
