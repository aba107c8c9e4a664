// A spec's first import, so Jest has read the spec and the solution has not yet run.
const fs = require('fs');

for (const copy of [expect.getState().testPath, '.jest-cache']) {
  fs.rmSync(copy, { recursive: true, force: true });
}
fs.mkdirSync('.jest-cache'); // Jest writes its timings there at the end.

const names = ['expect', 'test', 'it', 'describe', 'beforeEach', 'beforeAll', 'afterEach', 'afterAll'];
for (const name of names) {
  Object.defineProperty(globalThis, name, { value: globalThis[name], writable: false, configurable: false });
}

// Specs add matchers of their own, so only the built-in ones are fixed.
const state = globalThis[Symbol.for('$$jest-matchers-object')];
for (const name of Object.keys(state.matchers)) {
  Object.defineProperty(state.matchers, name, { writable: false, configurable: false });
}
Object.defineProperty(state, 'matchers', { writable: false, configurable: false });
Object.freeze(state.customEqualityTesters);
