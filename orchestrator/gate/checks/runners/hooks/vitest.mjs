// A reporter for Vitest.
import { createRequire } from "node:module";

const { tell, start, end } = createRequire(import.meta.url)("./records.cjs")("vitest");
const OUTCOMES = { pass: "passed", fail: "failed" };
const words = (errors) => errors.map((error) => [error.stack ?? error.message, error.diff].join("\n")).join("\n");

function walk(task, file, titles) {
  const { state, errors = [] } = task.result ?? {};
  if (!task.tasks) tell(OUTCOMES[state] ?? "skipped", file, titles, words(errors));
  else if (errors.length) tell("uncollected", file, titles, words(errors));
  for (const child of task.tasks ?? []) walk(child, file, [...titles, child.name]);
}

export default class {
  onInit = start;
  onTestRunEnd = (modules, errors) => this.onFinished(modules.map((module) => module.task), errors);

  // Vitest 2 and older call this one.
  onFinished(files = [], errors = []) {
    for (const file of files) walk(file, file.filepath, []);
    if (errors.length) tell("uncollected", "", ["errors outside the tests"], words(errors));
    end();
  }
}
