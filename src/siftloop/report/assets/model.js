// A run's figures, linked up, and how they are written. `report/overview.py` makes them.

const SHADES = 5;
const ACCOUNTS = { merge: "propose", prepare: "trial", try: "trial", strong_judge: "judge" };
const JOB_NAMES = {
  propose: "Proposal",
  merge: "Merge by git",
  try: "The improver's try",
  prepare: "Start check",
  trial: "Trial",
  verdict: "Held-out trial",
  judge: "Vote",
  strong_judge: "Strong judge's vote",
};

const whole = new Intl.NumberFormat("en-US").format;
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const digits = (number, most) => number.toLocaleString("en-US", { maximumSignificantDigits: most });
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

// Where every call is free, there need be no budget.
const ofBudget = (run) => (run.budget ? ` of ${money(run.budget)}` : "");

function money(usd) {
  if (usd == null) return "–";
  const places = usd === 0 || usd >= 0.1 ? 2 : Math.min(1 - Math.floor(Math.log10(usd)), 9);
  return `$${usd.toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places })}`;
}

function duration(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

class Run {
  /** `ui` outlives a live update. */
  constructor(figures, number, ui) {
    Object.assign(this, figures, { number, ui });
    this.sign = this.lowerIsBetter ? -1 : 1;
    this.byId = new Map(this.candidates.map((candidate) => [candidate.id, candidate]));
    for (const candidate of this.candidates) {
      const [parent, donor] = candidate.parents.map((id) => this.byId.get(id));
      const byHand = Boolean(parent) && candidate.job == null;
      Object.assign(candidate, { parent, donor, byHand, children: [], trials: [], heldOut: [], votes: [] });
      candidate.value = candidate.estimate ?? candidate.score;
      parent?.children.push(candidate);
    }
    this.jobs = this.jobs.map((row, job) => this.readJob(row, job));
    for (const [proposal, tries] of Object.entries(this.tries))
      for (const number of tries) this.jobs[number].proposal = this.jobs[proposal];
    this.leads = this.leads.map(([seconds, usd, id, value, se]) => ({ seconds, usd, id, value, se }));
    this.root = this.candidates[0];
    // What the verdict compares with. It is not the root where a strategy first rewrote that.
    this.start = this.byId.get(this.baseline);
    this.best = this.byId.get(this.best);
    this.lineage = [];
    for (let step = this.best; step; step = step.parent) this.lineage.unshift(step);
    this.measured = this.candidates.filter((each) => each.value != null && each.state !== "rejected");
    this.measured.sort((a, b) => (b === this.best) - (a === this.best) || this.sign * (b.value - a.value));
    this.range = extent(this.measured.map((candidate) => candidate.value));
    const values = [...new Set(this.measured.map(({ value }) => value))].sort((a, b) => a - b);
    this.ranks = new Map(values.map((value, rank) => [value, rank]));
  }

  readJob([kind, id, start, end, usd, ending, about, result], number) {
    const candidate = this.byId.get(id);
    const job = { number, kind, account: ACCOUNTS[kind] ?? kind, candidate, start, end, usd, ending };
    if (job.account === "judge") {
      Object.assign(job, { second: this.byId.get(about), winner: this.byId.get(result) });
      if (ending === "ok") [candidate, job.second].forEach((side) => side.votes.push(job));
    } else if (job.account === "propose") {
      Object.assign(job, { donor: this.byId.get(about), child: this.byId.get(result) });
    } else if (about != null) {
      Object.assign(job, { task: this.tasks[about], score: result });
      if (result != null && kind !== "try")
        (kind === "verdict" ? candidate.heldOut : candidate.trials).push(job);
    } else if (kind === "prepare") {
      candidate.check = Object.assign(job, { passed: result });
    }
    return job;
  }

  get selected() {
    return this.byId.get(address.candidate) ?? this.best;
  }

  failed(job) {
    return this.fullScore == null ? job.ending !== "ok" : this.sign * (job.score - this.fullScore) < 0;
  }

  worstFirst(trials) {
    return trials.toSorted((a, b) => this.sign * (a.score - b.score) || a.task.localeCompare(b.task));
  }

  /** All of a candidate's trials of the task that `job` ran. */
  repeats(job, candidate) {
    return (job.kind === "verdict" ? candidate.heldOut : candidate.trials).filter(
      ({ task }) => task === job.task,
    );
  }

  /** A candidate's "trials" or "heldOut" by task, and the tasks that it won and lost against the start. */
  againstStart(candidate, which) {
    const cellsOf = (each) =>
      ((each.cells ??= {})[which] ??= new Map(
        [...groupBy(each[which], (job) => job.task)].map(([task, jobs]) => [
          task,
          { jobs, score: mean(jobs.map((job) => job.score)) },
        ]),
      ));
    const [base, cells] = [this.start, candidate].map(cellsOf);
    const gain = (task) => (base.has(task) ? this.sign * (cells.get(task).score - base.get(task).score) : 0);
    const [won, lost] = [1, -1].map((side) =>
      [...cells.keys()].filter((task) => side * gain(task) > 1e-12).sort(),
    );
    return { candidate, cells, won, lost };
  }

  get bestName() {
    return this.verdict ? "the search's pick" : "leads so far";
  }

  score(value) {
    if (value == null) return "–";
    return this.shares ? `${(100 * value).toFixed(1)}%` : digits(value, 4);
  }

  /** A difference of scores, in points where scores are percentages. */
  gap(value, signed = true) {
    const size = this.shares ? Math.abs(100 * value).toFixed(1) : digits(Math.abs(value), 3);
    return signed ? `${value < 0 ? "−" : "+"}${size}` : size;
  }

  estimate({ value, se }) {
    return this.score(value) + (se ? ` ± ${this.gap(se, false)}` : "");
  }

  tick(value) {
    return this.shares ? `${digits(100 * value, 6)}%` : digits(value, 6);
  }

  /** The class of a score's colour: always stronger for better. */
  shade(value, [low, high]) {
    const share = high > low ? (value - low) / (high - low) : 0.5;
    const better = this.lowerIsBetter ? 1 - share : share;
    return `shade${Math.max(0, Math.min(SHADES - 1, Math.floor(better * SHADES)))}`;
  }

  /** By rank, since after one large gain all later candidates would share the top of a linear scale. */
  shadeOf(candidate) {
    if (candidate.state === "rejected") return "rejected";
    if (candidate.value == null) return "unmeasured";
    return this.shade(this.ranks.get(candidate.value), [0, this.ranks.size - 1]);
  }

  /** Who a job ran, or started from. */
  nameOf({ kind, candidate, donor }) {
    if (kind === "try") return `A working copy of ${candidate.id}`;
    return donor ? `${candidate.id} and ${donor.id}` : candidate.id;
  }

  describe(job) {
    const who = this.nameOf(job);
    let what = who;
    if (job.task) what = `${who} on ${job.task}: ${this.score(job.score)}`;
    else if (job.second) what = `${who} against ${job.second.id}`;
    else if (job.account === "propose") what = job.child ? `${job.child.id} from ${who}` : `from ${who}`;
    const facts = [
      JOB_NAMES[job.kind],
      money(job.usd),
      job.end == null ? "not ended" : duration(job.end - job.start),
    ];
    if (job.proposal && job.kind === "trial") facts.push("tried by its improver");
    if (job.passed != null) facts.push(job.passed ? "passed" : "failed");
    if (job.ending && job.ending !== "ok") facts.push(job.ending.replaceAll("_", " "));
    return [what, facts.join(" · ")];
  }
}
