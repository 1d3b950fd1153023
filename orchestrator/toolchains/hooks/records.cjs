// Writes the records that pipes.py describes.
const { appendFileSync, readFileSync } = require("fs");
const { relative } = require("path");
const { ORCHESTRATOR_RESULTS: pipe, ORCHESTRATOR_TOP: top, ORCHESTRATOR_KNOWN_FAILURES: known } = process.env;
const listing = process.env.ORCHESTRATOR_OMITTED;
const omitted = new Set(listing ? readFileSync(listing, "utf8").split("\n") : []);
const MESSAGE_LIMIT = 3000;
const FOREIGN_FRAME = /\n +at .*(node_modules|node:|<anonymous>\)).*/g;

// Where a check has known failures, a red run must not keep later steps or packages from running. The
// gate reads from the records whether the red tests are the known ones. Runners set their status in
// listeners of `exit`, so this comes after them all.
let isExcused = false;
const { emit } = process;
process.emit = function (event) {
  const wasHeard = emit.apply(this, arguments);
  if (event === "exit" && isExcused) process.exitCode = 0;
  return wasHeard;
};

module.exports = (runner, holdsCode = () => false) => {
  const write = (record) => appendFileSync(pipe, JSON.stringify({ runner, ...record }) + "\n");
  let run, isRed;
  return {
    tell(event, path, titles = [], said = "", project = "") {
      const file = path ? relative(top, path.replace(/^file:\/\//, "")) : "";
      const message = String(said).replace(FOREIGN_FRAME, "").slice(0, MESSAGE_LIMIT);
      const id = ([file, ...titles].filter(Boolean).join("::") || runner) + (project ? `[${project}]` : "");
      if (event === "failed" || event === "unloaded") isRed = true;
      write({ event, id, file: holdsCode(path) ? "" : file, message });
    },
    // Whether the gate asks for this file to be left out. The caller must then do so.
    omits(path) {
      const id = relative(top, path ?? top);
      if (omitted.has(id)) write({ event: "omitted", id });
      return omitted.has(id);
    },
    start() {
      process.env.ORCHESTRATOR_IN_TEST = "1";
      if (!run) write({ event: "start", id: (run = require("crypto").randomUUID()) });
    },
    end() {
      if (run) write({ event: "end", id: run });
      isExcused = isRed && known !== "[]";
      run = undefined;
    },
  };
};
