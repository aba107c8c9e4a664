// What the pick changed, and why.

function changeSection(run) {
  const { best, root } = run;
  if (best === root) return null;
  const rationale = (step) => (sections) => {
    const text = sectionNamed(sections, "Rationale").trim();
    return (
      text !== step.headline && h("details", h("summary.hint", "The whole rationale"), rationaleView(text))
    );
  };
  // A merge brings in the steps of its second parent too.
  const ancestors = new Set([best]);
  for (const { parent, donor } of ancestors)
    for (const each of [parent, donor]) if (each) ancestors.add(each);
  const steps = run.candidates
    .filter((each) => ancestors.has(each))
    .map((step) =>
      h(
        "li",
        { "data-key": step.id },
        h(
          "div.top",
          chip(run, step),
          h("span.hint", step.value != null && `${run.estimate(step)} in the search`),
          (step.donor || step.byHand) &&
            h(
              "span.hint",
              step.donor ? `a merge of ${step.parent.id} and ${step.donor.id}` : "added by hand",
            ),
        ),
        h("p.reason", step.parent ? step.headline || "No rationale was given." : "The starting agent"),
        step.parent &&
          ancestors.size <= 50 &&
          withText(run, `change/${step.id}`, rationale(step), step.state, () => null),
      ),
    );
  const diff = ([found]) => (found ? diffView(run, "total", found[1]) : nothing("The changes cancel out."));
  return section(
    "change",
    "What changed",
    h(
      "div.columns.narrow-first",
      card(
        "Why",
        `${count(steps.length - 1, "step")} from the start, each in its author's words`,
        scroller("lineage", "Lineage", h("ol.steps", steps)),
      ),
      card(
        "Diff",
        `${best.id} against the starting agent`,
        scroller("total", "Diff", withText(run, `total/${best.id}`, diff)),
      ),
    ),
  );
}
