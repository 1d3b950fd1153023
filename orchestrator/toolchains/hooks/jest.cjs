// Jest hands this the results of a whole run. Unlike a reporter, it leaves the project's own in place.
const { tell, start, end } = require("./records.cjs")("jest");

module.exports = (run) => {
  for (const { testFilePath: file, testExecError, failureMessage, testResults, displayName } of run.testResults) {
    const project = displayName?.name ?? displayName;
    tell("contained", file); // Each file has its own modules and globals, but for those that preload.cjs watches.
    if (testExecError) tell("unloaded", file, [], failureMessage, project);
    for (const { status, ancestorTitles, title, failureMessages } of testResults) {
      const outcome = ["passed", "failed"].includes(status) ? status : "skipped";
      tell(outcome, file, [...ancestorTitles, title], failureMessages.join("\n"), project);
    }
  }
  if (!run.wasInterrupted) end();
  return run;
};
module.exports.start = start;
