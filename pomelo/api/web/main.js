/* The shell: navigation, the state of the connection, the theme, and which page shows. */

import { complain, toast } from "./actions.js";
import { fleetsPage, scenariosPage } from "./batches.js";
import { focusSoon, h, mount, plain, redraw } from "./dom.js";
import { fleetPage } from "./fleet.js";
import { page } from "./format.js";
import { flowerLink, flowerPage, taskPage, workspacePage } from "./links.js";
import { address } from "./listing.js";
import { follow, live } from "./live.js";
import { morningPage } from "./morning.js";
import { allNeeds } from "./needs.js";
import { overviewPage } from "./overview.js";
import { loading } from "./resource.js";
import { comparePage, scenarioPage } from "./scenario.js";
import { sessionPage } from "./session.js";
import { ignoreStrayClicks, watchButtons } from "./steady.js";
import { submitPage } from "./submit.js";
import { badge, empty } from "./widgets.js";

// Each makes {title, view} from the address's parameters. It may add `kind`, `leave`, `heard` and `lost` for the
// feed, `pressed` for keys, and `shows`, which takes new parameters and says whether the page can stay.
const PAGES = new Map(
  Object.entries({
    "": overviewPage,
    session: sessionPage,
    workspace: workspacePage,
    fleets: fleetsPage,
    fleet: fleetPage,
    morning: morningPage,
    new: submitPage,
    scenarios: scenariosPage,
    scenario: scenarioPage,
    compare: comparePage,
    flower: flowerPage,
    task: taskPage,
  }),
);
const THEMES = ["auto", "light", "dark"];
const missingPage = () => ({ title: "Not found", view: () => empty("There is no such page") });
let name, current;
let visits = 0;

function route() {
  const { name: wanted, params } = address();
  if (wanted !== name || !current.shows?.(params)) {
    current?.leave?.();
    [name, current] = [wanted, (PAGES.get(wanted) ?? missingPage)(params)];
    if (visits++) focusSoon("main");
    scrollTo(0, 0);
  }
  retitle();
  redraw();
}

/** A tab in the background is not drawn, but its title still says that someone is needed. */
function retitle() {
  const needs = allNeeds().length;
  document.title = `${needs ? `(${needs}) ` : ""}${plain(current.title)} · Pomelo`;
}

function heard(message) {
  // The first page is made only now, so that no change can fall between what it loads and the feed.
  if (current) current.heard?.(message);
  else route();
  retitle();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.theme = theme;
  redraw();
}

function view() {
  const tab = (text, ...names) =>
    h("a", { href: page(names[0]), "aria-current": names.includes(name) && "page" }, text);
  const theme = localStorage.theme;
  const nextTheme = () => setTheme(THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
  const nav = h(
    "nav",
    h(
      "a.brand",
      { href: page("") },
      h("img", { src: "app/icon.svg", width: 22, height: 22, alt: "Pomelo" }),
      h("span.wide", "Pomelo"),
    ),
    tab("Overview", "", "session", "workspace"),
    tab("Morning", "morning"),
    tab("Fleets", "fleets", "fleet", "new"),
    tab("Scenarios", "scenarios", "scenario", "compare"),
    flowerLink("", "Flower", null),
    h("span.grow"),
    h("button.quiet.wide", { onclick: nextTheme }, `Theme: ${theme}`),
    h("span.wide", live.connected ? badge("live") : live.problem ? badge("down", "offline") : badge("connecting")),
  );
  const lost =
    live.problem && h("p.notice.bad", { role: "alert" }, h("b", "Disconnected. "), `${live.problem}. Trying again…`);
  const props = {
    key: visits,
    tabindex: -1,
    class: [current?.kind, live.problem && "stale"].filter(Boolean).join(" "),
  };
  return [
    h("button.skip", { onclick: () => focusSoon("main") }, "Skip to content"),
    h("header.top", nav, lost),
    h("main", props, current?.view() ?? loading()),
    toast(),
  ];
}

addEventListener("hashchange", () => current && route());
addEventListener("keydown", (event) => {
  current?.pressed?.(event);
  const filter = document.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  filter.focus();
});
setTheme(localStorage.theme ?? THEMES[0]);
mount(document.getElementById("root"), view, watchButtons);
ignoreStrayClicks(({ textContent }) =>
  complain(`“${textContent}” had only just moved there, so nothing was done.`, "wait"),
);
follow(heard, () => current.lost?.());
setInterval(redraw, 1000); // ages
