// Node loads this before every program. It recognises a test runner by its script, and attaches its hook.
const { existsSync, readFileSync, realpathSync } = require("fs");
const JEST_ASIDE = /^(-[hv]$|--(help|version|listTests|showConfig|clearCache|testResultsProcessor))/;
const { env, argv } = process;
const script = argv[1] && existsSync(argv[1]) ? realpathSync(argv[1]) : "";
const has = (option) => argv.slice(2).some((word) => option.test(word));

// Adds options, and drops the one that stops at the first failure.
function add(...options) {
  const words = process.argv.join("\0").replace(/\0(-b|--bail)([=\0]\d+)?(?=\0|$)/g, "").split("\0");
  words.splice(words.includes("--") ? words.indexOf("--") : words.length, 0, ...options);
  process.argv = words;
}

function attach() {
  if (/\/bin\/jest\.js$/.test(script) && !has(JEST_ASIDE)) {
    add(`--testResultsProcessor=${__dirname}/jest.cjs`, "--bail=0", "--passWithNoTests");
    if (env.ORCHESTRATOR_OMITTED && !has(/^--filter/)) add(`--filter=${__dirname}/jest_filter.cjs`);
    require("./jest.cjs").start();
  } else if (/\/vitest\.mjs$/.test(script) && !["list", "bench", "init"].includes(argv[2])) {
    add(...(has(/^--reporter/) ? [] : ["--reporter=default"]), `--reporter=${__dirname}/vitest.mjs`, "--bail=0");
    require("./records.cjs"); // before any library that wraps `process.emit`, and later unwraps it
  } else if (/\/mocha\/(bin\/_?mocha|lib\/cli\/cli)(\.c?js)?$/.test(script)) {
    require("./mocha.cjs")(require(script.replace(/\/(bin|lib\/cli)\/[^/]+$/, "")));
  } else {
    const folder = `${env.ORCHESTRATOR_SHIMS}/node.sh/node`;
    env.PATH = `${folder}:${env.PATH}`;
    keepShim(require("child_process").ChildProcess.prototype, folder);
  }
}

// The shim took itself off the PATH, Yarn puts a `node` of its own in front, and tsx starts Node by its path.
function keepShim(child, folder) {
  const { spawn } = child;
  child.spawn = function (options) {
    options.envPairs = options.envPairs?.map((pair) => pair.replace(/^PATH=/, () => `PATH=${folder}:`));
    if (options.file === process.execPath && options.args.includes("--test")) options.file = `${folder}/node`;
    return spawn.call(this, options);
  };
}

// `node --test` takes a file that calls process.exit(0) for one that passed.
function watchTestFile() {
  let drained = process.execArgv.includes("--test-force-exit");
  process.on("beforeExit", () => (drained = true));
  process.on("exit", (code) => drained || code || require("./records.cjs")("node").tell("unfinished", script));
}

// `node --test` starts a process for each file.
function narrowTestFile() {
  const { tell, omits } = require("./records.cjs")("node");
  if (omits(script)) process.exit(0); // before the watch below begins
  tell("contained", script);
}

// Jest hands Node's own modules to all the test files of a process, as they are.
function watchBuiltins() {
  const [Module, seen] = [require("module"), new Map()];
  const { require: load } = Module.prototype;
  const values = (object) => Object.values(Object.getOwnPropertyDescriptors(object)).map(({ value, get }) => get ?? value);
  const inner = (object) => values(object).filter((value) => typeof value === "function" && value.prototype);
  const parts = (object) => [...values(object), ...inner(object).flatMap(({ prototype }) => values(prototype))];
  const { tell } = require("./records.cjs")("jest");
  Module.prototype.require = function (name) {
    const loaded = load.call(this, name);
    const isForTests = Module.isBuiltin?.(name) && this.filename?.includes("/jest-runtime/") && name !== "module";
    if (isForTests && !seen.has(loaded)) seen.set(loaded, parts(loaded));
    return loaded;
  };
  const differs = ([loaded, was]) => parts(loaded).some((value, at) => typeof was[at] === "function" && value !== was[at]);
  process.on("exit", () => [...seen].some(differs) && tell("leaked"));
}

if (env.ORCHESTRATOR_RESULTS && !env.PYTEST_CURRENT_TEST && script) {
  const isNarrowed = env.ORCHESTRATOR_WATCHED || env.ORCHESTRATOR_OMITTED;
  if (isNarrowed && env.ORCHESTRATOR_NODE_RUNNER === `${process.ppid}`) narrowTestFile();
  if (env.ORCHESTRATOR_WATCHED && /\/(bin\/jest|jest-worker\/.*)\.js$/.test(script)) watchBuiltins();
  if (env.NODE_TEST_CONTEXT && /["']node:test["']/.test(readFileSync(script, "utf8"))) watchTestFile();
  else if (!env.ORCHESTRATOR_IN_TEST && !env.NODE_TEST_CONTEXT) attach();
}
