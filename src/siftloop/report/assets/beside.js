// Two traces of one task, message beside message, and the first place where they part.

const SAME_OPEN_CHARS = 300;
const EXCERPT_CHARS = 90;
const SPEAKER =
  /^\[(system|developer|user|assistant|thinking|tools|tool call|tool result|request|reply|error|note)\]/;
const REPLIES = new Set(["assistant", "thinking", "tool call", "reply", "error"]);
// As `shorten` writes it.
const CUT = /\n\[\.\.\. \d+ characters left out \.\.\.\]\n/;

/** A trace in the order in which it happened, as `{place, speaker, text}`: a block for each message. */
function blocksOf(sections) {
  const rank = ([name]) => ({ Task: 0, Expected: 1, Calls: 2, Output: 3 })[name] ?? 4;
  const blocks = [];
  for (const [name, text] of [...sections].sort((a, b) => rank(a) - rank(b))) {
    if (name !== "Calls") {
      blocks.push({ place: name, text });
      continue;
    }
    let call = name;
    for (const line of text.split("\n")) {
      const [heading, speaker] = [/^=== (Call \d+): ([^,]*)/.exec(line), SPEAKER.exec(line)?.[1]];
      call = heading?.[1] ?? call;
      // The rest of a heading counts tokens, which is an effect of a difference and not its place.
      if (heading) blocks.push({ place: `${call}, model`, text: heading[2] });
      else if (speaker)
        blocks.push({ place: `${call}, ${speaker}`, speaker, text: line.replace(SPEAKER, "") });
      else if (call === name) blocks.push({ place: name, text: line });
      else blocks.at(-1).text += `\n${line}`;
    }
  }
  return blocks.map((block) => ({ ...block, isCut: CUT.test(block.text), text: block.text.trim() }));
}

/** Pairs the blocks of one place, in order. Where a side lacks one, it has `undefined`. */
function pairUp(left, right) {
  const places = groupBy([...right.keys()].reverse(), (index) => right[index].place);
  const pairs = [];
  let next = 0;
  for (const block of left) {
    const later = places.get(block.place) ?? [];
    while (later.at(-1) < next) later.pop();
    const match = later.pop();
    while (next < match) pairs.push([undefined, right[next++]]);
    pairs.push([block, match == null ? undefined : right[next++]]);
  }
  return [...pairs, ...right.slice(next).map((block) => [undefined, block])];
}

/** Each text as [before, differing, after], parted between words. */
function difference(texts) {
  let [head, tail] = commonEnds(...texts);
  const inWord = (character) => /[\p{L}\p{N}\p{Cs}]/u.test(character ?? "");
  for (let n = 0; n < 30 && inWord(texts[0][head - 1]); n++) head--;
  for (let n = 0; n < 30 && tail && inWord(texts[0].at(-tail)); n++) tail--;
  return texts.map((text) => [0, head, text.length - tail].map((at, n, all) => text.slice(at, all[n + 1])));
}

function comparison(run, jobs, sides) {
  const names = jobs.map((job) => (isStart(run, job) ? "The start" : run.nameOf(job)));
  const rows = pairUp(...sides.map(blocksOf)).map((pair, number) => {
    const { place, speaker } = pair[0] ?? pair[1];
    const texts = pair.map((block) => block?.text ?? "");
    return { number, pair, place, speaker, parts: texts[0] === texts[1] ? null : difference(texts) };
  });
  const columns = (cell) =>
    h(
      "div.pair",
      [0, 1].map((side) => h("div", h("p.hint", names[side]), cell(side))),
    );
  const marked = (side, [before, differing, after]) =>
    h("pre", before, h(side ? "mark.added" : "mark.removed", differing), after);
  const view = ({ number, pair, place, parts }) =>
    parts
      ? h(
          "div.differs",
          { id: `block-${number}` },
          h("h4", place),
          columns((side) => (pair[side] ? marked(side, parts[side]) : nothing("Nothing here."))),
        )
      : !place.endsWith(", model") &&
        h(
          "details.same",
          { open: (pair[0] ?? pair[1]).text.length < SAME_OPEN_CHARS ? "" : null },
          h("summary", place, h("span.hint", " the same in both")),
          h("pre", (pair[0] ?? pair[1]).text),
        );
  const reveal = ({ number, place }) =>
    link(place, () => {
      const block = document.getElementById(`block-${number}`);
      const mark = block.querySelector("mark:not(:empty)") ?? block;
      const far = topOf(mark) - topOf(block) > innerHeight / 2;
      (far ? mark : block).scrollIntoView();
    });
  const excerpt = ([before, differing, after]) => [
    before.length > EXCERPT_CHARS ? `…${before.slice(-EXCERPT_CHARS).replace(/^\S{0,30}/, "")}` : before,
    clip(differing, 2 * EXCERPT_CHARS),
    differing.length > 2 * EXCERPT_CHARS ? "" : clip(after, EXCERPT_CHARS),
  ];
  const first = rows.find(({ parts }) => parts);
  const reply = rows.find(({ parts, speaker }) => parts && REPLIES.has(speaker));
  const upToFirst = rows.slice(0, first?.number);
  const unsure =
    upToFirst.some(({ pair }) => pair.some((block) => block?.isCut)) ||
    first?.parts.some(
      ([before, differing]) => (CUT.exec(before + differing)?.index ?? Infinity) <= before.length + 30,
    );
  return [
    h(
      "div.parting",
      h("p.hint", jobs.map((job, side) => `${names[side]} scored ${run.score(job.score)}.`).join(" ")),
      first
        ? [
            h("p", "They first part at ", reveal(first), "."),
            columns((side) =>
              first.pair[side] ? marked(side, excerpt(first.parts[side])) : nothing("Nothing here."),
            ),
          ]
        : h("p", "The two traces are the same."),
      reply && reply !== first && h("p", "The model's replies first differ at ", reveal(reply), "."),
      unsure &&
        h("p.hint", "They may part earlier, in text left out of this file. siftloop view has everything."),
    ),
    rows.map(view),
  ];
}
