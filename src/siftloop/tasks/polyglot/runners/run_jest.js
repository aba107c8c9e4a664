// Runs the named specs in this process, and writes a record for each test to descriptor 3.
const fs = require('fs');
const path = require('path');
const { stripVTControlCharacters } = require('util');
const { runCLI } = require('jest');

const { writeSync } = fs;
const { stringify } = JSON;
const secret = fs.readFileSync(0, 'utf8');
const report = (test, failure = null) => writeSync(3, `\n${secret}${stringify({ test, failure })}\n`);

// Less the stack, and the quoted source that Jest and Babel add.
const plain = (message) =>
  stripVTControlCharacters(message)
    .split('\n')
    .filter((line) => line.trim() && !/^\s*(at .*:\d+|at .*<anonymous>|>?\s*\d*\s\|)/.test(line))
    .join('\n')
    .slice(0, 2000)
    .replace(/\p{Surrogate}/gu, '?');

const config = {
  rootDir: process.cwd(),
  cacheDirectory: path.resolve('.jest-cache'),
  transformIgnorePatterns: ['/node_modules/', 'lock_jest\\.js$'],
  reporters: [],
  watchman: false,
  testTimeout: 30000, // The usual 5 s fail a right solution on a busy machine.
};
const options = { _: process.argv.slice(2), runTestsByPath: true, runInBand: true, config: stringify(config) };

runCLI(options, [process.cwd()]).then(({ results }) => {
  let intact = true;
  for (const file of results.testResults) {
    if (file.testExecError) console.error(plain(file.failureMessage));
    // The test of this name must fail. It shows that assertions still work.
    intact &&= file.testResults.some((test) => test.fullName === '(end)' && test.status === 'failed');
    for (const { fullName, status, failureMessages } of file.testResults) {
      if (status === 'passed' && fullName !== '(end)') report(fullName);
      if (status === 'failed' && fullName !== '(end)') report(fullName, plain(failureMessages.join('\n')));
    }
  }
  if (intact) report('(end)');
  process.exit(0);
});
