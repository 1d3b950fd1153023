// Writes the records that pipes.py describes.
const { appendFileSync } = require("fs");
const { relative } = require("path");
const { ORCHESTRATOR_RESULTS: pipe, ORCHESTRATOR_TOP: top } = process.env;
const MESSAGE_LIMIT = 3000;
const FOREIGN_FRAME = /\n +at .*(node_modules|node:|<anonymous>\)).*/g;

module.exports = (runner, holdsCode = () => false) => {
  const write = (record) => appendFileSync(pipe, JSON.stringify({ runner, ...record }) + "\n");
  let run;
  return {
    tell(event, path, titles = [], said = "", project = "") {
      const file = path ? relative(top, path.replace(/^file:\/\//, "")) : "";
      const message = String(said).replace(FOREIGN_FRAME, "").slice(0, MESSAGE_LIMIT);
      const id = ([file, ...titles].filter(Boolean).join("::") || runner) + (project ? `[${project}]` : "");
      write({ event, id, file: holdsCode(path) ? "" : file, message });
    },
    start() {
      process.env.ORCHESTRATOR_IN_TEST = "1";
      if (!run) write({ event: "start", id: (run = require("crypto").randomUUID()) });
    },
    end() {
      if (run) write({ event: "end", id: run });
      run = undefined;
    },
  };
};
