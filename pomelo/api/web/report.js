/* The page that `pom scenario run --html` writes. */

import { comparisonView } from "./compare.js";
import { mount, redraw } from "./dom.js";
import { address } from "./listing.js";
import { resultsView } from "./results.js";

const { report, details, baseline, comparison } = JSON.parse(document.getElementById("data").textContent);
const results = resultsView(async (index) => {
  if (typeof details[index] === "string") throw new Error(details[index]);
  return details[index];
});

function route() {
  results.choose(address().params);
  redraw();
}

addEventListener("hashchange", route);
route();
mount(document.getElementById("root"), () => [
  results.view(report),
  baseline && comparisonView({ before: baseline, after: report, comparison }, ({ batch }) => batch),
]);
