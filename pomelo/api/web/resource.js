/* Something that a page loads, with its loading and failed states. */

import { h, redraw } from "./dom.js";
import { empty } from "./widgets.js";

/** One load runs at a time, `gapMs` after the last. A reload that fails keeps what was there, unless that is gone. */
export function resource(load, gapMs = 0) {
  let [busy, again] = [false, false];
  const self = {
    data: undefined,
    error: null,
    async reload() {
      again = true;
      if (busy) return;
      for (busy = true; again; await new Promise((resolve) => setTimeout(resolve, gapMs))) {
        again = false;
        try {
          [self.data, self.error] = [await load(self.data), null];
        } catch (error) {
          self.error = error;
          if (error.code === "not_found") self.data = undefined;
        }
        redraw();
      }
      busy = false;
    },
    show(view) {
      if (self.data !== undefined) return view(self.data);
      return self.error ? empty("This cannot be shown", self.error.message) : loading();
    },
  };
  self.reload();
  return self;
}

export const loading = () => h("p.empty", { role: "status" }, "Loading…");
