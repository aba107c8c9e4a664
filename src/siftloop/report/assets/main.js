// Puts the page together, and keeps it current when it is live.

const POLL_MS = 2000;
const page = { runs: [], sameTasks: true, shown: null };
const [header, main] = [h("header"), h("main")];
const connection = h("span", { role: "status" });

function load({ runs, sameTasks }) {
  page.runs = runs.map((figures, number) => new Run(figures, number, page.runs[number]?.ui));
  page.sameTasks = sameTasks;
}

/** Shows the run of that number, or with null all of them side by side. */
function showRun(number) {
  page.shown = number;
  const run = draw();
  if (run) revealSelected(run);
  scrollTo(0, 0);
}

function draw() {
  const run = page.runs[page.shown];
  chartSizes.disconnect();
  fill(main, run ? runSections(run) : sideBySide(page.runs, page.sameTasks));
  drawHeader();
  if (run) markSelected(run);
  document.title = run
    ? `${outcomeOf(run)} · ${run.name ?? run.strategy} · siftloop`
    : "siftloop: runs side by side";
  return run;
}

function runSections(run) {
  const leftOut = LIVE ? "" : packed(run)[1];
  return [
    verdictSection(run),
    changeSection(run),
    candidatesSection(run),
    progressSection([run]),
    moneySection(run),
    judgeSection(run),
    tasksSection(run),
    rejectedSection(run),
    leftOut && h("footer.notice", leftOut),
  ];
}

function drawHeader() {
  const sections = [...main.querySelectorAll("section[id]")];
  const choices = [[null, "Side by side"], ...page.runs.map((run) => [run.number, run.name])];
  const onchange = ({ target }) => {
    showRun(choices[target.selectedIndex][0]);
    header.querySelector("select").focus();
  };
  const options = choices.map(([number, name]) =>
    h("option", { selected: number === page.shown ? "" : null }, name),
  );
  fill(
    header,
    h("span.brand", "siftloop"),
    page.runs.length > 1 && h("select", { "aria-label": "Run", onchange }, options),
    h(
      "nav",
      page.shown != null &&
        sections.map(({ id }) => h("a", { href: `#${id}` }, id[0].toUpperCase() + id.slice(1))),
    ),
    connection,
    h("button.more", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, h("i.moon")),
  );
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

/** Draws again, and leaves the reader's scrolling and focus as they were. */
function redraw() {
  const boxes = () => [...main.querySelectorAll("[data-scroll]")];
  const scrolled = new Map(boxes().map((box) => [box.dataset.scroll, [box.scrollLeft, box.scrollTop]]));
  const path = [];
  for (let at = document.activeElement; at && at !== document.body; at = at.parentNode) {
    path.unshift([...at.parentNode.children].indexOf(at));
  }
  const top = scrollY;
  draw();
  for (const box of boxes()) box.scrollTo(...(scrolled.get(box.dataset.scroll) ?? [0, 0]));
  path.reduce((at, index) => at?.children[index], document.body)?.focus({ preventScroll: true });
  scrollTo(0, top);
}

async function poll(version = "") {
  const began = performance.now();
  const reading = () => document.querySelector("dialog").open || !getSelection().isCollapsed;
  try {
    const response =
      document.hidden || reading() ? null : await fetch(`figures?after=${encodeURIComponent(version)}`);
    if (response && !response.ok) throw new Error(await response.text());
    const figures = response?.status === 200 && (await response.json());
    if (figures && !reading()) {
      version = response.headers.get("Version");
      load(figures);
      redraw();
    }
    if (response) fill(connection, badge("live", "live"));
  } catch (error) {
    fill(connection, h("span.badge.bad", { tip: () => error.message }, "not updating"));
  }
  // A large run is asked less often, so that watching it does not slow it down.
  setTimeout(() => poll(version), Math.max(POLL_MS, 5 * (performance.now() - began)));
}

const closeOnBackdrop = ({ target, currentTarget }) => target === currentTarget && currentTarget.close();
document.body.append(
  header,
  main,
  h("dialog", { "aria-labelledby": "job", onclick: closeOnBackdrop }),
  h("div", { id: "tooltip", hidden: "" }),
);
document.addEventListener("pointermove", followPointer);
document.addEventListener("scroll", followPointer, true);
load(JSON.parse(document.getElementById("figures").textContent));
page.shown = page.runs.length === 1 ? 0 : null;
if (draw()) revealSelected(page.runs[0]);
if (LIVE) setTimeout(poll, POLL_MS);
