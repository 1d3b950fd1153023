// A reporter for `node --test`. It prints nothing.
const { resolve } = require("path");
const { tell, start, end } = require("./records.cjs")("node");

module.exports = async function* (events) {
  const [titles, printed] = [[], {}];
  start();
  for await (const { type, data } of events) {
    const { name, nesting, file, skip, todo, details } = data ?? {};
    if (type === "test:start") titles.splice(nesting, Infinity, name);
    if (type === "test:stderr") printed[resolve(file)] = (printed[resolve(file)] ?? "") + data.message + "\n";
    if (type !== "test:pass" && type !== "test:fail") continue;
    const outcome = skip || todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const [path, error] = [titles.slice(0, nesting + 1), details.error?.cause ?? details.error];
    if (resolve(name) === file) tell(outcome === "failed" ? "unloaded" : outcome, file, [], printed[file]);
    else if (details.type !== "suite") tell(outcome, file, path, error?.stack ?? error);
    else if (error && details.error.failureType !== "subtestsFailed") tell("unloaded", file, path, error.stack);
  }
  end();
};
