// Why a candidate fails, and which of the start's failures it has mended. See `report/digest.py`.

const FIRST_GROUPS = 5;
const FIRST_EXAMPLES = 3;

function failuresSection(run) {
  const { best } = run;
  if (!best.trials.length && !best.heldOut.length) return null;
  const cards = (failures) => {
    const where = `on the ${failures.held_out ? "held-out" : "search"} tasks`;
    const own = card(
      run.isSearch ? `What ${best.id} fails ${where}` : "What it fails",
      failureCount(run, failures),
      failureGroups(run, best, failures, "section"),
    );
    if (best === run.start) return own;
    const mended = card(
      `What ${best.id} mended ${where}`,
      MENDING_HINT,
      mendedGroups(run, best, failures, "section"),
    );
    const both = h("div.columns", own, mended);
    return failures.held_out && best.trials.length
      ? h("details", h("summary", `The same ${where}`), both)
      : both;
  };
  return section(
    "failures",
    "Why it fails",
    withFailures(run, best, (splits) => splits.map(cards)),
  );
}

function failuresTab(run, candidate) {
  if (!candidate.trials.length && !candidate.heldOut.length) return nothing("It has had no trial.");
  const split = (failures) => [
    h("h3", failures.held_out ? "Held-out tasks" : "Search tasks"),
    h("p.hint", failureCount(run, failures)),
    failureGroups(run, candidate, failures, "tab"),
    candidate !== run.start && [h("p.hint", MENDING_HINT), mendedGroups(run, candidate, failures, "tab")],
  ];
  return withFailures(run, candidate, (splits) => splits.map(split));
}

const MENDING_HINT = "The start's failures, in tasks. A task is mended if every trial of it now passes.";

function withFailures(run, candidate, draw) {
  const version = [candidate, run.start].map(({ trials, heldOut }) => trials.length + heldOut.length);
  // A digest may stand for a moment after its held-out trials have been sealed again.
  const open = (splits) => draw(splits.filter((failures) => run.verdict || !failures.held_out));
  return withText(run, `failures/${candidate.id}`, open, version);
}

function failureCount(run, { digest }) {
  const how =
    run.fullScore == null
      ? "ended badly"
      : `scored ${run.sign > 0 ? "under" : "over"} ${run.score(run.fullScore)}`;
  return `${whole(digest.failed)} of ${count(digest.trials, "trial")} ${how}.`;
}

function failureGroups(run, candidate, { digest, held_out }, place) {
  if (!digest.failed) return nothing("No trial failed.");
  const key = `failures/${place}/${candidate.id}/${held_out}`;
  const row = (group) => {
    const jobs = group.jobs.map((number) => run.jobs[number]).filter((job) => job?.task);
    const byTask = groupBy(jobs, (job) => job.task);
    const examples = group.tasks.filter((task) => byTask.has(task));
    return [
      [
        h("p", group.name),
        taskLinks(run, `${key}/${group.by}/${group.name}`, examples, (task) =>
          openTask(run, byTask.get(task)),
        ),
      ],
      [whole(group.failed), group.of != null && h("span.hint", ` of ${whole(group.of)}`)],
    ];
  };
  return groupTables(run, key, digest.groups, [">Failed"], row);
}

function mendedGroups(run, candidate, { mending, broken, held_out }, place) {
  const key = `mended/${place}/${candidate.id}/${held_out}`;
  const byTask = groupBy(held_out ? candidate.heldOut : candidate.trials, (job) => job.task);
  const links = (name, tasks, won, label) =>
    tasks.length > 0 &&
    taskLinks(
      run,
      `${key}/${name}`,
      tasks.filter((task) => byTask.has(task)),
      (task) => openTask(run, byTask.get(task), { won, beside: true }),
      label,
    );
  const figure = (number, tone) => h(number ? `span.${tone}` : "span.hint", whole(number));
  const row = ({ by, name, mended, remain, untried }) => [
    [
      h("p", name, " ", !remain.length && !untried && badge("all mended", "good")),
      h(
        "div.bar.thin",
        Object.entries({ good: mended.length, bad: remain.length, unrun: untried }).map(([tone, size]) =>
          h(`i.${tone}`, { style: { flexGrow: size } }),
        ),
      ),
      links(`${by}/${name}/mended`, mended, true, "Mended:"),
      links(`${by}/${name}/remain`, remain, false, "Remain:"),
      untried > 0 && h("p.hint", `${whole(untried)} not run by ${candidate.id}`),
    ],
    figure(mended.length, "good"),
    figure(remain.length, "bad"),
  ];
  return [
    broken.length > 0 &&
      h(
        "div.broken",
        h("p.bad", `It fails ${count(broken.length, "task")} that the start passed.`),
        links("broken", broken, false),
      ),
    mending.length
      ? groupTables(run, key, mending, [">Mended", ">Remain"], row)
      : nothing("It has run no task that the start failed."),
  ];
}

function groupTables(run, key, groups, headings, row) {
  return [...groupBy(groups, (group) => group.by)].map(([by, members]) =>
    h(
      "div.groups",
      { "data-key": by },
      table(
        run,
        `${key}/${by}`,
        [page.headings[by], ...headings],
        members,
        row,
        FIRST_GROUPS,
        (group) => group.name,
      ),
    ),
  );
}

/** A few of these tasks, and the others on request. */
function taskLinks(run, key, tasks, open, label) {
  return part(() => {
    const shown = run.ui.rows[key] ?? (label ? 1 : FIRST_EXAMPLES);
    const more = ({ target }) => {
      run.ui.rows[key] = shown * 4 + 100;
      update(target);
    };
    return h(
      "p.links",
      label && h("span.hint", label),
      tasks.slice(0, shown).map((task) => link(task, () => open(task))),
      tasks.length > shown &&
        h("button.link.hint", { onclick: more }, `and ${whole(tasks.length - shown)} more`),
    );
  });
}
