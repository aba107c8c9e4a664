// What the reader has chosen lives in the address, so that it can be shared, reloaded and gone back to:
// #candidates&run=1&candidate=c7&tab=Trials&only=failed&find=refund&trace=120&beside=8

const NO_TRACE = { trace: null, beside: null };
let address = readAddress();
/** While a step back is under way, the entries that are to be written after it. */
let unwritten = null;

function readAddress() {
  const pairs = [...new URLSearchParams(location.hash.slice(1))];
  return Object.fromEntries(pairs.map(([key, value]) => (value ? [key, value] : ["section", key])));
}

function hashOf({ section, ...choices }) {
  const query = new URLSearchParams(Object.entries(choices).filter(([, value]) => (value ?? "") !== ""));
  return `#${[section, String(query)].filter(Boolean).join("&")}`;
}

function writeAddress(to, push) {
  const state = { traceOverPage: to.trace != null && (push || Boolean(history.state?.traceOverPage)) };
  if (unwritten) unwritten.push([to, push]);
  else history[push ? "pushState" : "replaceState"](state, "", hashOf(to));
}

/** With `push`, Back undoes it. */
function go(changes, push = false) {
  const before = address;
  address = { ...address, ...changes };
  followAddress(before);
  if (hashOf(address) !== hashOf(before)) writeAddress(address, push);
}

/** Opening a trace made an entry in the history, so closing it takes that entry back. */
function closeTrace() {
  if (address.trace == null) return;
  if (unwritten || !history.state?.traceOverPage) return go(NO_TRACE);
  const before = address;
  [address, unwritten] = [{ ...address, ...NO_TRACE }, []];
  followAddress(before);
  history.back();
}

/** Someone who arrives by a link to a trace gets the page under it, for Back to go to. */
function settleAddress() {
  if (address.trace == null || history.state?.traceOverPage) return;
  writeAddress({ ...address, ...NO_TRACE }, false);
  writeAddress(address, true);
}

addEventListener("popstate", ({ state }) => {
  const waiting = unwritten;
  unwritten = null;
  if (waiting) return waiting.forEach((entry) => writeAddress(...entry));
  const before = address;
  address = readAddress();
  followAddress(before);
  // An entry with no state was typed or pasted. The browser restores the scrolling of the others.
  if (!state && address.section !== before.section) revealSection();
});

const revealSection = () => document.getElementById(address.section)?.scrollIntoView();
