// Building elements. Every string becomes a text node: nothing here, or anywhere, parses markup.

const SVG_TAGS = new Set(["svg", "g", "path", "line", "rect", "circle", "text"]);
const PROPERTIES = new Set(["tip", "paint"]);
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
  let assigned;
  for (const [name, value] of Object.entries(attributes)) {
    const isProperty =
      PROPERTIES.has(name) || name.startsWith("on") || (name === "value" && tag !== "option");
    if (isProperty) (assigned ??= {})[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return assign(fill(element, children), assigned);
}

/** Sets properties, and lists them for `patch` to copy. */
function assign(element, assigned) {
  for (const name in assigned) if (element[name] !== assigned[name]) element[name] = assigned[name];
  if (assigned || element.assigned) element.assigned = assigned;
  return element;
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
const card = (title, hint, ...body) =>
  h("div.card", { "data-key": title.replace(/\bc\d+/, "") }, h("h3", title), hint && h("p.hint", hint), body);
const nothing = (text) => h("p.empty", text);
const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
const link = (text, onclick) => h("button.link", { "data-key": text, onclick }, text);
const scroller = (key, label, ...body) =>
  h("div.scroll", { "data-key": key, tabindex: 0, role: "group", "aria-label": label }, body);
const legend = (items) =>
  h(
    "p.legend",
    items.map(([kind, text]) => h("span", h(`i.swatch.${kind}`), text)),
  );

const clip = (text, most) =>
  text.length > most ? `${text.slice(0, most).replace(/[\s,]+\S{0,30}$/, "")}…` : text;
const sentenceCase = (text) => text[0].toUpperCase() + text.slice(1);

/** A table that grows on request. A heading that starts with ">" is for a column of numbers. */
function table(run, key, headings, items, cells, first = 10, keyOf = (item) => item.id) {
  const names = headings.map((text) => text.replace(">", ""));
  const cell = (tag, content, column) =>
    h(headings[column][0] === ">" ? `${tag}.number` : tag, { "data-label": names[column] }, content);
  return part(() => {
    const shown = run.ui.rows[key] ?? first;
    const more = ({ target }) => {
      const holder = target.parentNode;
      run.ui.rows[key] = shown * 4;
      update(holder);
      holder.querySelector(`tbody tr:nth-child(${shown + 1}) button`)?.focus();
    };
    const head = h(
      "tr",
      names.map((text, column) => cell("th", text, column)),
    );
    const rows = items.slice(0, shown).map((item) =>
      h(
        "tr",
        { "data-key": keyOf(item) },
        cells(item).map((content, column) => cell("td", content, column)),
      ),
    );
    return h(
      "div.table",
      h("div.wide", h("table", h("thead", head), h("tbody", rows))),
      items.length > shown &&
        h("button.more", { onclick: more }, `Show more (${whole(items.length - shown)} left)`),
    );
  });
}

function followPointer(event) {
  const tooltip = document.getElementById("tooltip");
  let source = event.target;
  while (source && !source.tip) source = source.parentNode;
  const text = event.pointerType !== "touch" && event.type !== "scroll" && source?.tip(event);
  tooltip.hidden = !text;
  if (!text) return;
  fill(tooltip, text);
  const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tooltip.offsetWidth - 8);
  const top = event.clientY - tooltip.offsetHeight - 10;
  tooltip.style.transform = `translate(${Math.max(left, 4)}px, ${top < 4 ? event.clientY + 18 : top}px)`;
}
