/* A list's filter and page. They are kept in the address, so they outlive Back and a reload, and can be shared. */

import { h, redraw } from "./dom.js";
import { count, page } from "./format.js";

/** The name of the page that shows, and its parameters. */
export function address() {
  const { pathname, searchParams } = new URL(location.hash.slice(1), "http://localhost");
  return { name: pathname.slice(1), params: Object.fromEntries(searchParams) };
}

/** The address of this page with other parameters. An empty one is left out. */
export function here(changes) {
  const { name, params } = address();
  const kept = Object.entries({ ...params, ...changes }).filter(([, value]) => value != null && value !== "");
  return page(name, kept);
}

/** Changes a filter, and goes back to the first page. It adds no step to the browser's history. */
export function filterBy(changes) {
  history.replaceState(null, "", here({ page: null, ...changes }));
  redraw();
}

/** What the search box holds, in lower case. */
export const wanted = () => (address().params.find ?? "").trim().toLowerCase();

export function searchBox(label) {
  const oninput = (event) => filterBy({ find: event.target.value });
  const value = address().params.find ?? "";
  return h("input", { type: "search", "aria-label": label, placeholder: `${label}  ( / )`, value, oninput });
}

/** Puts the items first that have the `wanted` text as one of their `names`. */
export function exactFirst(items, names) {
  const text = wanted();
  const groups = Map.groupBy(items, (item) => names(item).some((name) => name.toLowerCase() === text));
  return [...(groups.get(true) ?? []), ...(groups.get(false) ?? [])];
}

/** Pages of `size` items. */
export function paging(size) {
  const asked = () => Math.max(1, Number.parseInt(address().params.page) || 1);
  const last = (total) => Math.max(1, Math.ceil(total / size));
  const current = (total) => Math.min(asked(), last(total));

  /** How many items come before this page. */
  const skip = (total = Infinity) => (current(total) - 1) * size;

  function footer(total) {
    if (total <= size) return null;
    const number = current(total);
    const step = (label, to) => {
      function onclick(event) {
        filterBy({ page: to });
        event.target.closest(".card").scrollIntoView();
      }
      return h("button.quiet", { onclick, disabled: to === number || to < 1 || to > last(total) }, label);
    };
    const range = `${count(skip(total) + 1)}–${count(Math.min(skip(total) + size, total))} of ${count(total)}`;
    const steps = [step("First", 1), step("Previous", number - 1), step("Next", number + 1), step("Last", last(total))];
    return h("footer.row.pages", h("span.grow.muted.small", range), steps);
  }

  return { size, skip, footer, of: (items) => items.slice(skip(items.length), skip(items.length) + size) };
}
