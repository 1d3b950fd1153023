// Listens to the project's own Mocha, beside any reporter.
const { tell, omits, start, end } = require("./records.cjs")("mocha");
const OUTCOMES = { pass: "passed", fail: "failed", pending: "skipped" };

module.exports = (loaded) => {
  const Mocha = loaded.default ?? loaded;
  const { loadFilesAsync, run } = Mocha.prototype;
  const { emit } = Mocha.Runner.prototype;

  Mocha.prototype.loadFilesAsync = function (...options) {
    let loading;
    start();
    this.bail(false).suite.on("pre-require", (_, file) => (loading = file));
    return loadFilesAsync.apply(this, options).catch((error) => {
      tell("unloaded", loading, [], error?.stack);
      throw error;
    });
  };
  Mocha.prototype.run = function (...options) {
    for (const kind of ["suites", "tests"]) this.suite[kind] = this.suite[kind].filter(({ file }) => !omits(file));
    return run.apply(this, options);
  };
  Mocha.Runner.prototype.emit = function (event, test, error) {
    if (event === "start") start();
    if (event === "end") end();
    if (OUTCOMES[event]) {
      const outcome = event === "fail" && test.type !== "test" ? "unloaded" : OUTCOMES[event];
      tell(outcome, test.file, test.titlePath(), error?.stack ?? error?.message);
    }
    return emit.apply(this, arguments);
  };
};
