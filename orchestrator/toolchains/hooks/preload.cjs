// Node loads this before every program. It recognises a test runner by its script, and attaches its hook.
const { existsSync, readFileSync, realpathSync } = require("fs");
const JEST_ASIDE = /^(-[hv]$|--(help|version|listTests|showConfig|clearCache|testResultsProcessor))/;
const { env, argv } = process;
const script = argv[1] && existsSync(argv[1]) ? realpathSync(argv[1]) : "";
const has = (option) => argv.slice(2).some((word) => option.test(word));

// Adds options, and drops the one that stops at the first failure.
function add(...options) {
  const words = argv.join("\0").replace(/\0(-b|--bail)([=\0]\d+)?(?=\0|$)/g, "").split("\0");
  words.splice(words.includes("--") ? words.indexOf("--") : words.length, 0, ...options);
  process.argv = words;
}

function attach() {
  if (/\/bin\/jest\.js$/.test(script) && !has(JEST_ASIDE)) {
    add(`--testResultsProcessor=${__dirname}/jest.cjs`, "--bail=0", "--passWithNoTests");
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

if (env.ORCHESTRATOR_RESULTS && !env.PYTEST_CURRENT_TEST && script) {
  if (env.NODE_TEST_CONTEXT && /["']node:test["']/.test(readFileSync(script, "utf8"))) watchTestFile();
  else if (!env.ORCHESTRATOR_IN_TEST && !env.NODE_TEST_CONTEXT) attach();
}
