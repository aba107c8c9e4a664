// Building elements. Every string becomes a text node: nothing here, or anywhere, parses markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "circle", "text"]);
// These could hide or reorder what a diff really says, so they are spelled out.
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function visible(text) {
  const spell = (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, spell);
}

/** h("tag.class", {attribute, onevent, tip}, ...children). The attributes may be left out. */
function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "tip" || name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(visible(String(child)));
  }
  return element;
}

const section = (id, title, ...body) => h("section", { id }, h("h2", title), body);
const card = (title, hint, ...body) => h("div.card", h("h3", title), hint && h("p.hint", hint), body);
const nothing = (text) => h("p.empty", text);
const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
const link = (text, onclick) => h("button.link", { onclick }, text);
const scroller = (key, label, ...body) =>
  h("div.scroll", { "data-scroll": key, tabindex: 0, role: "group", "aria-label": label }, body);
const legend = (items) =>
  h(
    "p.legend",
    items.map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text)),
  );

/** A table that grows on request. A heading that starts with ">" is for a column of numbers. */
function table(run, key, headings, items, cells, first = 10) {
  const holder = h("div");
  const cell = (tag, content, column) => h(headings[column][0] === ">" ? `${tag}.number` : tag, content);
  const draw = () => {
    const shown = run.ui.rows[key] ?? first;
    const more = () => {
      run.ui.rows[key] = shown * 4;
      draw()
        .querySelector(`tbody tr:nth-child(${shown + 1}) button`)
        ?.focus();
    };
    const head = h(
      "tr",
      headings.map((text, column) => cell("th", text.replace(">", ""), column)),
    );
    const rows = items.slice(0, shown).map((item) =>
      h(
        "tr",
        cells(item).map((c, n) => cell("td", c, n)),
      ),
    );
    return fill(
      holder,
      h("div.wide", { "data-scroll": key }, h("table", h("thead", head), h("tbody", rows))),
      items.length > shown &&
        h("button.more", { onclick: more }, `Show more (${whole(items.length - shown)} left)`),
    );
  };
  return draw();
}

function followPointer(event) {
  const tooltip = document.getElementById("tooltip");
  let source = event.target;
  while (source && !source.tip) source = source.parentNode;
  const text = source?.tip(event);
  tooltip.hidden = !text;
  if (!text) return;
  fill(tooltip, text);
  const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tooltip.offsetWidth - 8);
  const top = event.clientY - tooltip.offsetHeight - 10;
  tooltip.style.transform = `translate(${Math.max(left, 4)}px, ${top < 4 ? event.clientY + 18 : top}px)`;
}
