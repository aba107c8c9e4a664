// Plain SVG charts. Each is drawn at the width of its place, and again when that changes.

const chartSizes = new ResizeObserver((entries) => entries.forEach(({ target }) => target.paint(target)));

/** Observing a chart anew has it painted before the next frame. */
function watchCharts() {
  chartSizes.disconnect();
  for (const holder of document.querySelectorAll(".chart")) chartSizes.observe(holder);
}

function chart(label, height, draw) {
  const paint = (holder) => {
    const width = holder.clientWidth;
    if (width)
      patchChildren(holder, [h("svg", { width, height, role: "img", "aria-label": label }, draw(width))]);
  };
  return h("div.chart", { style: { height: `${height}px` }, paint });
}

/** A linear scale with about `wanted` round `ticks`. With `round`, its ends are ticks too. */
function scale([low, high], [from, to], wanted, round = false) {
  if (!(high > low)) high = low + (Math.abs(low) / 10 || 1);
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  if (round) [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  place.invert = (pixel) => low + ((pixel - from) / (to - from)) * (high - low);
  place.ticks = [];
  for (let n = Math.ceil(low / step - 1e-9); n * step <= high + step / 1e6; n++)
    place.ticks.push(n * step + 0);
  return place;
}

const pointerAt = (event) => {
  const box = event.target.closest("svg").getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
};

function timeUnit(seconds) {
  const [size, name] = seconds < 180 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  return { size, tick: (value) => `${digits(value, 6)} ${name}` };
}

const dollarTick = (usd) => `$${digits(usd, 6).replace(/\.\d$/, "$&0")}`;

const bottomLabels = (x, y, text) => x.ticks.map((tick) => h("text.middle", { x: x(tick), y }, text(tick)));

/** Scales and axes, for scores upwards. */
function frame(run, [width, height], xs, xText, scores) {
  let [low, high] = extent(scores);
  if (run.shares)
    [low, high] = [Math.max(Math.min(low, high - 0.05), 0), Math.min(Math.max(high, low + 0.05), 1)];
  const y = scale([low, high], [height - 26, 10], 4, true);
  const left = 14 + 7 * Math.max(...y.ticks.map((tick) => run.tick(tick).length));
  const x = scale(xs, [left, width - 22], Math.max(width / 100, 2));
  const axes = y.ticks.map((tick) => [
    h("line.rule", { x1: left, x2: width - 8, y1: y(tick), y2: y(tick) }),
    h("text.end", { x: left - 8, y: y(tick) + 4 }, run.tick(tick)),
  ]);
  return { x, y, axes: [axes, bottomLabels(x, height - 6, xText)] };
}

/** The leader's estimate as a step line for each run, against "usd" or "seconds". */
function progressChart(runs, against) {
  const drawn = runs.filter((run) => run.leads.length);
  if (!drawn.length) return nothing("No candidate has a score yet.");
  const most = Math.max(...drawn.map((run) => run.leads.at(-1)[against]));
  if (!most && against === "usd") return nothing("Nothing was spent.");
  const unit = against === "usd" ? { size: 1, tick: dollarTick } : timeUnit(most);
  const bound = (run, lead, side) => {
    const value = lead.value + side * (runs.length === 1 ? (lead.se ?? 0) : 0);
    return run.shares ? Math.max(0, Math.min(1, value)) : value;
  };
  const scores = drawn.flatMap((run) =>
    run.leads.flatMap((lead) => [bound(run, lead, -1), bound(run, lead, 1)]),
  );
  const start = runs.length === 1 && runs[0].best !== runs[0].start ? runs[0].start.value : null;
  if (start != null) scores.push(start);
  const styled = drawn.find((run) => !run.shares) ?? drawn[0];
  return chart(`The leader's score against ${against === "usd" ? "dollars" : "time"}`, 220, (width) => {
    const { x, y, axes } = frame(styled, [width, 220], [0, most / unit.size], unit.tick, scores);
    const at = (lead) => x(lead[against] / unit.size);
    const steps = (run, side) =>
      run.leads.flatMap((lead, n) =>
        [lead, run.leads[n + 1] ?? lead].map(
          (end) => `${at(end).toFixed(1)},${y(bound(run, lead, side)).toFixed(1)}`,
        ),
      );
    const tip = (event) =>
      drawn
        .map((run) => {
          const lead = run.leads.findLast((each) => at(each) <= pointerAt(event)[0] + 3);
          const when = lead && `${money(lead.usd)}, ${duration(lead.seconds)}`;
          return lead && `${run.name ? `${run.name}: ` : ""}${lead.id} at ${run.estimate(lead)} (${when})`;
        })
        .filter(Boolean)
        .join("\n");
    const lines = drawn.map((run) =>
      h(
        `g.${seriesOf(runs.length === 1 ? 0 : run.number)}`,
        h("path.band", { d: `M${[...steps(run, 1), ...steps(run, -1).reverse()].join("L")}Z` }),
        h("path.line", { d: `M${steps(run, 0).join("L")}` }),
        h("circle.dot", { cx: at(run.leads.at(-1)), cy: y(bound(run, run.leads.at(-1), 0)), r: 4 }),
      ),
    );
    const baseline = start != null && [
      h("line.zero", { x1: x(0), x2: width - 8, y1: y(start), y2: y(start) }),
      h("text.end", { x: width - 8, y: y(start) - 5 }, "the start"),
    ];
    return [axes, baseline, lines, h("rect.sensor", { width, height: 220, tip })];
  });
}

const seriesOf = (number) => `series${number % 6}`;

/** A gain with its interval, against the line of no change. `all` fixes the scale. */
function intervalChart(run, all = [run]) {
  const { gain, interval, outcome } = run.verdict;
  const [low, high] = extent([0, ...all.flatMap((each) => each.verdict?.interval ?? [])]);
  const margin = (high - low) * 0.12 || 0.1;
  const label = `A gain of ${run.gap(gain)}, between ${run.gap(interval[0])} and ${run.gap(interval[1])}`;
  return chart(label, 62, (width) => {
    const x = scale([low - margin, high + margin], [30, width - 30], 4);
    const [left, right] = interval.map((value) => x(value));
    return [
      h("line.rule", { x1: 0, x2: width, y1: 30, y2: 30 }),
      h("line.zero", { x1: x(0), x2: x(0), y1: 16, y2: 44 }),
      h("text.middle", { x: x(0), y: 58 }, "no change"),
      h(
        `g.${TONES[outcome] ?? "plain"}`,
        h("rect.range", { x: left, y: 25, width: Math.max(right - left, 1), height: 10, rx: 5 }),
        h("circle.dot", { cx: x(gain), cy: 30, r: 7 }),
      ),
      h("text.end", { x: Math.min(left + 14, (left + right) / 2 - 3), y: 12 }, run.gap(interval[0])),
      h("text", { x: Math.max(right - 14, (left + right) / 2 + 3), y: 12 }, run.gap(interval[1])),
    ];
  });
}

function judgeChart(run) {
  const ranked = run.judgeRanking.map((id) => run.byId.get(id));
  if (ranked.length < 2) return nothing("Too few candidates have both votes and trials.");
  const most = Math.max(...ranked.map((candidate) => candidate.trials.length));
  const rank = (value) => (Number.isInteger(value) && value >= 1 ? `#${value}` : "");
  return chart("Mean score against the judge's rank", 240, (width) => {
    const scores = ranked.map((candidate) => candidate.score);
    const { x, y, axes } = frame(
      run,
      [width, 240],
      [0.5 - ranked.length / 60, ranked.length + 0.4],
      rank,
      scores,
    );
    const dots = ranked.map((candidate, n) =>
      h(`circle.point${candidate === run.best ? ".best" : ""}`, {
        cx: x(n + 1),
        cy: y(candidate.score),
        r: 3 + 5 * Math.sqrt(candidate.trials.length / most),
        tip: () =>
          `${candidate.id}: #${n + 1}, ${run.score(candidate.score)} in ${count(candidate.trials.length, "trial")}`,
        onclick: () => select(run, candidate, true),
      }),
    );
    const names = ranked.map(
      (candidate, n) =>
        (candidate === run.best || width / ranked.length > 50) &&
        h("text", { x: x(n + 1) + 11, y: y(candidate.score) + 4 }, candidate.id),
    );
    return [axes, dots, names];
  });
}

function timelineChart(run) {
  const endOf = (job) => job.end ?? run.seconds;
  const lanes = [];
  for (const job of [...run.jobs].sort((a, b) => a.start - b.start)) {
    const free = lanes.find((lane) => endOf(lane.at(-1)) <= job.start);
    if (free) free.push(job);
    else lanes.push([job]);
  }
  if (!lanes.length) return nothing("No job has started yet.");
  const row = Math.max(Math.min(34, Math.floor(200 / lanes.length)), 1);
  const [height, unit] = [lanes.length * row + 24, timeUnit(run.seconds)];
  return chart("Jobs over time, a row for each worker", height, (width) => {
    const x = scale([0, run.seconds / unit.size], [20, width - 22], Math.max(width / 110, 2));
    const paths = {};
    lanes.forEach((lane, n) => {
      for (const job of lane) {
        // In a crowded row a job is drawn only if it crosses a pixel, which keeps the shares true.
        const [from, to] = [job.start, endOf(job)].map((time) => Math.round(x(time / unit.size)));
        const length = to - from > 3 ? to - from - 1 : to - from;
        if (!length && lane.length > width / 2) continue;
        (paths[job.account] ??= []).push(`M${from},${(n + 0.5) * row}h${length || 1}`);
      }
    });
    const jobAt = (event) => {
      const [across, down] = pointerAt(event);
      const time = x.invert(across) * unit.size;
      return lanes[Math.floor(down / row)]?.find((job) => job.start <= time && time <= endOf(job));
    };
    return [
      Object.entries(paths).map(([account, parts]) =>
        h(`path.jobs.${account}`, { d: parts.join(""), "stroke-width": row > 5 ? row - 2 : row }),
      ),
      bottomLabels(x, height - 5, unit.tick),
      h("rect.sensor", {
        width,
        height,
        tip: (event) => jobAt(event) && run.describe(jobAt(event)).join("\n"),
        onclick: (event) => jobAt(event) && openJob(run, jobAt(event)),
      }),
    ];
  });
}
