// The dialog: one job's trace, alone or beside the start's trace of the same task.

const OPEN_CHARS = 6000;

/** `beside` is another trial of the task. */
function openJob(run, job, beside) {
  if (job.kind === "verdict" && !run.verdict) return;
  go({ trace: job.number, beside: beside?.number }, address.trace == null);
}

/** Opens the trial of a task that shows best why it was won or lost, beside the start's where asked. */
function openTask(run, trials, { won = false, beside = false } = {}) {
  const job = run.worstFirst(trials).at(won ? -1 : 0);
  openJob(run, job, beside ? contrast(run, job) : null);
}

/** The start's trial of the same task that differs most in its score. */
function contrast(run, job) {
  const gap = (other) => Math.abs(other.score - job.score);
  return isStart(run, job) ? null : run.repeats(job, run.start).sort((a, b) => gap(b) - gap(a))[0];
}

const isStart = (run, job) => job.candidate === run.start && job.kind !== "try";

function drawDialog(run) {
  const dialog = document.querySelector("dialog");
  const visible = (job) => (job?.number >= 0 && (job.kind !== "verdict" || run.verdict) ? job : null);
  const job = visible(run?.jobs[address.trace]);
  if (!job) return dialog.close();
  const other = visible(run.jobs[address.beside]);
  const beside = job.task && other?.task === job.task ? other : null;
  const [title, facts] = run.describe(job);
  const key = `${run.ui.identity} ${run.number} ${job.number} ${beside?.number}`;
  const isNew = !dialog.open || dialog.dataset.shown !== key;
  const keyOf = (each) => `${each.account === "judge" ? "vote" : "trace"}/${each.number}`;
  const body = beside
    ? withText(run, [keyOf(beside), keyOf(job)], (...sides) => comparison(run, [beside, job], sides))
    : job.end != null && withText(run, keyOf(job), oneTrace);
  dialog.dataset.shown = key;
  dialog.classList.toggle("beside", Boolean(beside));
  patchChildren(dialog, [
    h(
      "div.top",
      h("div", h("h3", { id: "job" }, title), h("p.hint", facts)),
      statusBadge(),
      h("button.more", { onclick: closeTrace, autofocus: "" }, "Close"),
    ),
    h("div.choices", job.task && trialChoices(run, job, beside)),
    h("div.body", { "data-key": key }, body || nothing("This job has not ended.")),
  ]);
  if (!dialog.open) dialog.showModal();
  if (isNew) dialog.scrollTop = 0;
}

function trialChoices(run, job, beside) {
  const choices = (label, trials, chosen, choose) =>
    trials.length > 1 &&
    h(
      "p.title",
      { role: "group", "aria-label": label },
      h("span.hint", label),
      trials.map((trial) =>
        h(
          "button.more",
          { "aria-pressed": String(trial === chosen), onclick: () => choose(trial) },
          run.score(trial.score),
        ),
      ),
    );
  const own = job.kind === "try" ? [] : run.repeats(job, job.candidate);
  const other = contrast(run, job);
  return [
    choices(`${count(own.length, "trial")} of this task`, own, job, (trial) => openJob(run, trial, beside)),
    other &&
      h(
        "button.more",
        { "aria-pressed": String(Boolean(beside)), onclick: () => openJob(run, job, beside ? null : other) },
        "Beside the start's trace",
      ),
    !other && !isStart(run, job) && h("span.hint", "The start has not run this task."),
    beside &&
      choices("The start's trials", run.repeats(job, run.start), beside, (trial) => openJob(run, job, trial)),
  ];
}

function oneTrace(sections) {
  if (!sections.length) return nothing("Nothing was recorded.");
  return sections.map(([name, text]) =>
    h(
      "details",
      { open: text.length < OPEN_CHARS || name === "Calls" ? "" : null },
      h("summary", name),
      h("pre", text),
    ),
  );
}

/** A click closes it only if it began outside too: a selection that is dragged out ends in a click as well. */
function traceDialog() {
  let beganOutside = false;
  const isOutside = ({ target, currentTarget, clientX, clientY }) => {
    const { left, right, top, bottom } = currentTarget.getBoundingClientRect();
    return (
      target === currentTarget && (clientX < left || clientX > right || clientY < top || clientY > bottom)
    );
  };
  return h("dialog", {
    "aria-labelledby": "job",
    onpointerdown: (event) => void (beganOutside = isOutside(event)),
    onclick: (event) => void (beganOutside && isOutside(event) && closeTrace()),
    oncancel: closeTrace,
  });
}
