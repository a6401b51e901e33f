// .ci/run finds @eslint/js through NODE_PATH, since tools are installed outside the checkout.
const { configs } = require("@eslint/js");

module.exports = [
  { ignores: ["target/"] },
  configs.recommended,
  // tsc knows each environment's globals, and so finds undefined names.
  { rules: { "no-undef": "off", eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
];
