// The tree of candidates, growing to the right, with the best one's lineage as its top row.

const MOST_LABELLED = 150;

function candidateTip(run, candidate) {
  const measured = `${run.estimate(candidate)}, ${count(candidate.trials.length, "trial")}`;
  const merge = candidate.donor ? `, a merge of ${candidate.parent.id} and ${candidate.donor.id}` : "";
  const standing =
    candidate.state === "rejected" ? "rejected" : candidate.value == null ? "no trials" : measured;
  return `${candidate.id}: ${standing}${merge}\n${candidate.reason || candidate.headline}`.trim();
}

const chip = (run, candidate) =>
  h(
    `button.chip.${run.shadeOf(candidate)}`,
    { onclick: () => select(run, candidate, true), tip: () => candidateTip(run, candidate) },
    candidate.id,
  );

/** Gives each candidate a `row` and a `column`. A first child shares its parent's row, and each such chain
 * takes the highest row that is free in all of its columns, so that no two lines cross. */
function layOut(run) {
  const inLineage = new Set(run.lineage);
  const [order, heads, freeRows] = [[], [run.root], []];
  while (heads.length) {
    const chain = [];
    for (let link = heads.pop(); link; link = link.children[0]) {
      link.column = link.parent ? link.parent.column + 1 : 0;
      link.children.sort((a, b) => inLineage.has(b) - inLineage.has(a));
      heads.push(...link.children.slice(1).reverse());
      chain.push(link);
    }
    const row = extent(chain.map(({ column }) => freeRows[column] ?? 0))[1];
    for (const link of chain) [link.row, freeRows[link.column]] = [row, row + 1];
    order.push(...chain);
  }
  return { order, rows: extent(freeRows)[1], inLineage };
}

function treeView(run, { order, rows, inLineage }) {
  const labelled = order.length <= MOST_LABELLED;
  const [width, height, across, down] = labelled ? [42, 20, 62, 27] : [11, 11, 26, 14];
  const place = ({ row, column }) => [4 + column * across, 4 + row * down];
  const edges = (candidates) =>
    candidates
      .filter((candidate) => candidate.parent)
      .map((candidate) => {
        const [[x0, y0], [x1, y1]] = [place(candidate.parent), place(candidate)];
        const bend = y1 > y0 ? `H${x1 - 10}V${y1 + height / 2 - 5}q0,5 5,5` : "";
        return `M${x0 + width},${y0 + height / 2}${bend}H${x1}`;
      })
      .join("");
  const merges = order
    .filter((candidate) => candidate.donor)
    .map((candidate) => {
      const [[x0, y0], [x1, y1]] = [place(candidate.donor), place(candidate)];
      const [from, to] = [y0 + height / 2, y1 + height / 2];
      return h("path.edge.merge", {
        d: `M${x0 + width},${from}C${x0 + across},${from} ${x1 + width - across},${to} ${x1},${to}`,
      });
    });
  const nodes = run.candidates.map((candidate) => {
    const [x, y] = place(candidate);
    const tip = () => candidateTip(run, candidate);
    return h(
      `g.node.${run.shadeOf(candidate)}`,
      {
        id: `node-${candidate.id}`,
        role: "treeitem",
        "aria-level": candidate.column + 1,
        "aria-label": tip(),
        tip,
        onclick: () => {
          go({ section: "candidates", candidate: candidate.id }, true);
          revealPanel();
        },
      },
      h("rect", { x, y, width, height, rx: 6 }),
      labelled && h("text.middle", { x: x + width / 2, y: y + 14 }, candidate.id),
    );
  });
  const onkeydown = (event) => {
    const { selected } = run;
    const peers = order.filter(({ column }) => column === selected.column).sort((a, b) => a.row - b.row);
    const moves = {
      ArrowLeft: selected.parent,
      ArrowRight: selected.children[0],
      ArrowUp: peers[peers.indexOf(selected) - 1],
      ArrowDown: peers[peers.indexOf(selected) + 1],
      Home: run.root,
      End: run.best,
    };
    // With a modifier these keys are the browser's, such as Alt+Left for Back.
    if (!(event.key in moves) || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (moves[event.key]) select(run, moves[event.key]);
  };
  const columns = extent(order.map((candidate) => candidate.column))[1];
  const picture = h(
    "svg",
    { width: columns * across + width + 8, height: rows * down + 4, role: "presentation" },
    h("path.edge", { d: edges(order.filter((candidate) => !inLineage.has(candidate))) }),
    h("path.edge.lineage", { d: edges(run.lineage) }),
    merges,
    nodes,
  );
  return h(
    "div.scroll",
    { id: "tree", tabindex: 0, role: "tree", "aria-label": "Candidates", onkeydown },
    picture,
  );
}

function finder(run) {
  const oninput = ({ target }) => {
    run.ui.sought = target.value;
    const found = run.byId.get(target.value.trim().toLowerCase().replace(/^c?/, "c"));
    if (found) select(run, found);
  };
  return h("input", {
    placeholder: "Go to an id, such as c42",
    "aria-label": "Go to a candidate",
    value: run.ui.sought ?? "",
    oninput,
  });
}

function shadeLegend(run, [low, high], ...others) {
  const [worst, best] = run.lowerIsBetter ? [high, low] : [low, high];
  const shades = Array.from({ length: SHADES }, (_, n) => h(`i.swatch.shade${n}`));
  const key = legend(others);
  if (high > low) key.prepend(h("span.ramp", run.score(worst), h("span", shades), run.score(best)));
  return key;
}

function markSelected(run) {
  const tree = document.getElementById("tree");
  const node = document.getElementById(`node-${run.selected.id}`);
  tree.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  node.setAttribute("aria-selected", "true");
  tree.setAttribute("aria-activedescendant", node.id);
  return node;
}

/** Scrolls the tree, and not the page, until the selected candidate is in sight. */
function revealSelected(run) {
  const tree = document.getElementById("tree");
  const { x, y, width, height } = markSelected(run).getBBox();
  tree.scrollLeft = Math.max(Math.min(tree.scrollLeft, x - 30), x + width + 30 - tree.clientWidth);
  tree.scrollTop = Math.max(Math.min(tree.scrollTop, y - 30), y + height + 30 - tree.clientHeight);
}

/** Where the panel lies below the tree, as on a phone, it is brought into sight. */
function revealPanel() {
  const panel = document.getElementById("candidate");
  const { top, bottom } = panel.getBoundingClientRect();
  if (
    top > innerHeight - 200 ||
    bottom < 200 ||
    top > document.getElementById("tree").getBoundingClientRect().bottom
  )
    panel.scrollIntoView({ block: "nearest" });
}

function select(run, candidate, fromElsewhere = false) {
  go({ section: "candidates", candidate: candidate.id }, fromElsewhere);
  if (fromElsewhere) {
    document.getElementById("candidate").focus({ preventScroll: true });
    document.getElementById("candidate").scrollIntoView({ block: "nearest" });
  }
}
