// Updating the page in place. An element that is drawn again stays the same element, so its focus, its
// scrolling, an open menu, a selection and a click that is under way all outlive the update.

const LONGEST_PRESS_MS = 1000;
let pressed = null;
/** A page scrolls by whole pixels, and the fractions would add up over many updates. */
let unscrolled = 0;

/** An element that `update` can draw again on its own. */
function part(draw) {
  const element = draw();
  return assign(element, { ...element.assigned, redraw: draw });
}

/** Draws the nearest part around each of these elements again. */
function update(...elements) {
  keepingPlace(() => {
    for (let element of elements) {
      while (element && !element.redraw) element = element.parentNode;
      if (element?.isConnected) patch(element, part(element.redraw));
    }
  });
}

function patch(old, fresh) {
  if (old instanceof Text) return patchText(old, fresh.data);
  // Whether a <details> is open is the reader's choice. The policy allows styles only through `style`.
  const copied = (name) => name !== "open" && name !== "style";
  for (const name of old.getAttributeNames())
    if (copied(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (copied(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (fresh.hasAttribute("style") || old.hasAttribute("style")) old.style.cssText = fresh.style.cssText;
  if (!fresh.paint) patchChildren(old, [...fresh.childNodes]);
  for (const name in old.assigned) if (!(name in (fresh.assigned ?? {}))) old[name] = null;
  assign(old, fresh.assigned);
}

/** Replaces only the middle that differs, which spares a selection on either side of it. */
function patchText(node, text) {
  if (node.data === text) return;
  const [head, tail] = commonEnds(node.data, text);
  node.replaceData(head, node.length - head - tail, text.slice(head, text.length - tail));
}

/** How many characters two texts share at their start, and then at their end. */
function commonEnds(one, other) {
  const most = Math.min(one.length, other.length);
  let [head, tail] = [0, 0];
  while (head < most && one[head] === other[head]) head++;
  while (tail < most - head && one.at(-1 - tail) === other.at(-1 - tail)) tail++;
  return [head, tail];
}

/** Children are matched by their id or key, and otherwise in order among those of one tag and first class. */
function patchChildren(parent, children) {
  const keyOf = (node) =>
    node instanceof Text ? "" : `${node.tagName} ${node.id || (node.dataset.key ?? node.classList[0])}`;
  const waiting = groupBy([...parent.childNodes].reverse(), keyOf);
  const kept = children.map((fresh) => {
    const old = waiting.get(keyOf(fresh))?.pop();
    if (old) patch(old, fresh);
    return old ?? fresh;
  });
  for (const unused of waiting.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Runs `change`, and scrolls so that what the reader was looking at stays where it was. */
function keepingPlace(change) {
  const focused = document.activeElement;
  const anchors = scrollY ? placesInSight().map((element) => [element, topOf(element)]) : [];
  change();
  if (focused?.isConnected && focused !== document.activeElement && document.activeElement === document.body)
    focused.focus({ preventScroll: true });
  watchCharts();
  const [anchor, top] = anchors.find(([element]) => element.isConnected) ?? [];
  const moved = anchor ? topOf(anchor) - top : 0;
  if (!moved) return;
  const pixels = Math.round(moved + unscrolled);
  unscrolled += moved - pixels;
  scrollBy(0, pixels);
}

const topOf = (element) => element.getBoundingClientRect().top;

/** The likeliest first: the card under the pointer, the section that was asked for, what is at eye level. */
function placesInSight() {
  const asked = document.getElementById(address.section);
  const blocks = [...document.querySelectorAll("main > section, main .card")];
  // At the end of the page, what the reader came for could not be scrolled to the top.
  const atEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 2;
  const distance = (element) => Math.abs(topOf(element) - innerHeight * (atEnd ? 0.75 : 0.25));
  return [
    matchMedia("(hover: hover)").matches && document.querySelector("main .card:hover"),
    asked && topOf(asked) >= 0 && topOf(asked) < innerHeight && asked,
    ...blocks.sort((a, b) => distance(a) - distance(b)).slice(0, 3),
  ].filter(Boolean);
}

/** Resolves once no button is down, so that nothing moves between a press and its click. */
async function released() {
  while (pressed && performance.now() - pressed < LONGEST_PRESS_MS)
    await new Promise((done) => setTimeout(done, 30));
}

addEventListener("pointerdown", () => (pressed = performance.now()), true);
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (pressed = null), true);
