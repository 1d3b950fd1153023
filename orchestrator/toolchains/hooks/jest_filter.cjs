// Leaves out the test files that the gate asks it to. Jest 29 wants each path in an object.
const { omits } = require("./records.cjs")("jest");

module.exports = (paths) => ({ filtered: paths.filter((path) => !omits(path)).flatMap((test) => [test, { test }]) });
