// Puts the page together.

const THEME_KEY = "siftloop-theme";
const page = { runs: [] };
const [header, main] = [h("header"), h("main")];
/** By number, what outlives an update: a run's identity, its loaded texts and how far its lists are open. */
const kept = [];

function load({ runs, identities = [], ...facts }) {
  const replaced = runs.map((_, number) => kept[number] && kept[number].identity !== identities[number]);
  page.runs = runs.map((figures, number) => {
    if (!kept[number] || replaced[number])
      kept[number] = { identity: identities[number], rows: {}, texts: {} };
    return new Run(figures, number, kept[number]);
  });
  Object.assign(page, { waiting: null, cutOff: null, version: "" }, facts);
  // The same numbers mean other candidates and jobs in the run that took its place.
  if (replaced[shownRun()?.number]) writeAddress((address = { run: address.run }), false);
}

/** Nothing while several lie side by side. */
const shownRun = () => page.runs[page.runs.length === 1 ? 0 : Number(address.run ?? NaN)];

/** Shows the run of that number, or with null all of them side by side. */
function showRun(number) {
  go({ ...Object.fromEntries(Object.keys(address).map((key) => [key, null])), run: number }, true);
  scrollTo(0, 0);
}

function followAddress(before) {
  const changed = (...keys) => keys.some((key) => String(before[key] ?? "") !== String(address[key] ?? ""));
  if (changed("run")) {
    main.replaceChildren();
    draw();
  } else if (changed("candidate", "tab", "only", "find")) update(document.getElementById("candidate"));
  if (changed("run", "candidate") && shownRun()?.isSearch) revealSelected(shownRun());
  drawDialog(shownRun());
  drawHeader();
}

function draw() {
  const run = shownRun();
  const content = [
    page.cutOff && h("p.notice", { id: "cut-off" }, `This page is no longer updating. ${page.cutOff}`),
    page.waiting ? waitingSection() : run ? runSections(run) : sideBySide(page.runs, page.sameTasks),
  ];
  // A page that shrank could not stay scrolled as far as it is.
  main.style.minHeight = main.firstChild && scrollY ? `${scrollY + innerHeight - main.offsetTop}px` : "";
  keepingPlace(() => {
    patchChildren(main, content.flat().filter(Boolean));
    drawHeader();
  });
  if (run?.isSearch) markSelected(run);
  drawDialog(run);
  document.title = run
    ? `${outcomeOf(run)} · ${run.name ?? (run.strategy || "eval")} · siftloop`
    : `siftloop: ${page.waiting ? "waiting" : "runs side by side"}`;
}

const waitingSection = () =>
  h(
    "section",
    h("h1", "Waiting for the run"),
    h("p.details", "This page shows it as soon as it has begun. For now: ", page.waiting),
  );

function runSections(run) {
  const leftOut = LIVE ? "" : packed(run)[1];
  const footer = leftOut && h("footer.notice", leftOut);
  if (!run.isSearch)
    return [evaluationSection(run), failuresSection(run), trialsSection(run), moneySection(run), footer];
  return [
    verdictSection(run),
    changeSection(run),
    candidatesSection(run),
    failuresSection(run),
    progressSection([run]),
    moneySection(run),
    judgeSection(run),
    tasksSection(run),
    rejectedSection(run),
    footer,
  ];
}

function drawHeader() {
  const run = shownRun();
  const sectionLink = ({ id }) => {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      go({ section: id }, true);
      revealSection();
    };
    return h("a", { href: hashOf({ ...address, section: id }), "data-key": id, onclick }, sentenceCase(id));
  };
  const choices = [["", "Side by side"], ...page.runs.map((each) => [each.number, each.name])];
  const children = [
    h("span.brand", "siftloop"),
    page.runs.length > 1 &&
      h(
        "select",
        {
          "aria-label": "Run",
          value: String(run?.number ?? ""),
          onchange: ({ target }) => showRun(target.value),
        },
        choices.map(([value, name]) => h("option", { value }, name)),
      ),
    h("nav", run && [...main.querySelectorAll("section[id]")].map(sectionLink)),
    statusBadge(),
    h("button.more", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, h("i.moon")),
  ];
  patchChildren(header, children.filter(Boolean));
}

/** A browser may forbid storage, and the theme then lasts as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
}

document.documentElement.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
document.body.append(header, main, traceDialog(), h("div", { id: "tooltip", hidden: "" }));
document.addEventListener("pointermove", followPointer);
document.addEventListener("scroll", followPointer, true);
load(JSON.parse(document.getElementById("figures").textContent));
draw();
if (shownRun()?.isSearch) revealSelected(shownRun());
// After a reload the browser puts the reader back where they were.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") revealSection();
settleAddress();
if (LIVE) setTimeout(poll, POLL_MS);
