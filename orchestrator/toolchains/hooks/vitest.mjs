// A reporter for Vitest.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

// A source file with tests inside it is not named as theirs, or the gate would take all of it for a test.
const holdsCode = (path) => existsSync(path) && readFileSync(path, "utf8").includes("import.meta.vitest");
const { tell, omits, start, end } = createRequire(import.meta.url)("./records.cjs")("vitest", memoised(holdsCode));
const OUTCOMES = { pass: "passed", fail: "failed" };
const words = (errors) => errors.map((error) => [error.stack ?? error.message, error.diff].join("\n")).join("\n");

function memoised(ask, answers = {}) {
  return (path) => (answers[path] ??= ask(path));
}

function walk(task, file, titles) {
  const { state, errors = [] } = task.result ?? {};
  if (!task.tasks) tell(OUTCOMES[state] ?? "skipped", file.filepath, titles, words(errors), file.projectName);
  else if (errors.length) tell("unloaded", file.filepath, titles, words(errors), file.projectName);
  for (const child of task.tasks ?? []) walk(child, file, [...titles, child.name]);
}

function isIsolated({ isolate, pool, poolOptions, browser }) {
  return isolate !== false && poolOptions?.[pool]?.isolate !== false && ["forks", "threads"].includes(pool) && !browser?.enabled;
}

function leaveOut(project) {
  const { globTestFiles } = project;
  project.globTestFiles = async (...filters) => {
    const found = await globTestFiles.apply(project, filters);
    return found.testFiles ? { ...found, testFiles: found.testFiles.filter((path) => !omits(path)) } : found;
  };
}

export default class {
  onInit({ projects = [] }) {
    start();
    this.isIsolated = projects.length > 0 && projects.every(({ config }) => isIsolated(config));
    if (process.env.ORCHESTRATOR_OMITTED) projects.forEach(leaveOut);
  }

  onTestRunEnd = (modules, errors) => this.onFinished(modules.map((module) => module.task), errors);

  // Vitest 2 and older call this one, and Vitest 3 calls both.
  onFinished(files = [], errors = []) {
    if (this.hasTold) return;
    this.hasTold = true;
    for (const file of files) walk(file, file, []);
    for (const file of this.isIsolated ? files : []) tell("contained", file.filepath);
    if (errors.length) tell("unloaded", "", ["errors outside the tests"], words(errors));
    end();
  }
}
