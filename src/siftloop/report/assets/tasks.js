// Tasks against candidates, and which tasks were won and lost against the start.

const GRID_ROWS = 20;
const GRID_COLUMNS = 300;

function tasksSection(run) {
  const tried = run.candidates.filter((candidate) => candidate.trials.length);
  if (!tried.length) return null;
  const byTrials = [...tried].sort((a, b) => b.trials.length - a.trials.length);
  const wanted = new Set([run.start, run.best, ...byTrials].filter((candidate) => candidate.trials.length));
  const places = new Map(run.measured.map((candidate, number) => [candidate, number]));
  const place = (candidate) => (candidate === run.start ? -1 : (places.get(candidate) ?? places.size));
  const rows = [...wanted].slice(0, GRID_ROWS).sort((a, b) => place(a) - place(b));
  const fewer =
    rows.length < tried.length ? ` The ${rows.length} most tried of ${whole(tried.length)} candidates.` : "";
  const sides = [run.start, run.best];
  return section(
    "tasks",
    "Tasks",
    run.best.heldOut.length > 0 && gridCard(run, "Held-out tasks", "", sides, "heldOut"),
    gridCard(run, "Search tasks", fewer, rows, "trials"),
  );
}

function gridCard(run, title, fewer, candidates, which) {
  const base = run.againstStart(run.start, which).cells;
  const rows = candidates.map((candidate) => run.againstStart(candidate, which));
  const all = rows.flatMap(({ cells }) => [...cells]);
  const range = run.shares ? [0, 1] : extent(all.map(([, cell]) => cell.score));
  const ease = [...groupBy(all, ([task]) => task)].map(([task, cells]) => [
    task,
    mean(cells.map(([, cell]) => run.sign * cell.score)),
    cells.length,
  ]);
  const first = (task) => run.sign * (base.get(task)?.score ?? 0);
  const tasks = ease
    .sort((a, b) => b[2] - a[2])
    .slice(0, GRID_COLUMNS)
    .sort((a, b) => b[1] - a[1] || first(b[0]) - first(a[0]))
    .map(([task]) => task);
  if (tasks.length < ease.length)
    fewer += ` The ${tasks.length} most run of ${whole(ease.length)} tasks; won and lost count all.`;
  const strip = ({ candidate, cells, won }) =>
    h(
      "div.strip",
      {
        role: "img",
        "aria-label": `Scores of ${candidate.id} by task. Its Trials tab lists them.`,
        style: { maxWidth: `${41 * tasks.length}px` },
      },
      tasks.map((task) => {
        const cell = cells.get(task);
        if (!cell) return h("i", { "data-key": task, tip: () => `${candidate.id} did not run ${task}` });
        const tip = () =>
          `${candidate.id} on ${task}: ${run.score(cell.score)} in ${count(cell.jobs.length, "trial")}`;
        const onclick = () => openTask(run, cell.jobs, { won: won.includes(task) });
        return h(`i.${run.shade(cell.score, range)}`, { "data-key": task, tip, onclick });
      }),
    );
  const tally = (row, list, tone) =>
    row.candidate !== run.start && h(list.length ? `span.${tone}` : "span.hint", list.length);
  const line = (row) => [
    chip(run, row.candidate),
    tally(row, row.won, "good"),
    tally(row, row.lost, "bad"),
    strip(row),
  ];
  const best = rows.find((row) => row.candidate === run.best && run.best !== run.start);
  return card(
    title,
    `Won and lost are against the start, on tasks that both ran. Click a cell for its trace.${fewer}`,
    h(
      "div.grid",
      table(
        run,
        `grid/${which}`,
        ["", ">Won", ">Lost", "Tasks, easiest first"],
        rows,
        line,
        GRID_ROWS,
        (row) => row.candidate.id,
      ),
    ),
    shadeLegend(run, range, ...(which === "trials" ? [["absent", "not run"]] : [])),
    best && ["won", "lost"].map((side) => taskList(run, side, best)),
  );
}

function taskList(run, side, row) {
  const tasks = row[side];
  if (!tasks.length) return null;
  return h(
    "details",
    { "data-key": side },
    h("summary", `${row.candidate.id} ${side} ${count(tasks.length, "task")}`),
    h(
      "p.links",
      tasks.map((task) => link(task, () => openTask(run, row.cells.get(task).jobs, { won: side === "won" }))),
    ),
  );
}
