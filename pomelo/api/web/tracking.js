/* A fleet batch and its tickets, as they are now. */

import { call } from "./api.js";
import { live } from "./live.js";
import { resource } from "./resource.js";
import { empty } from "./widgets.js";

/** `changed(ids)` hears of the tickets that the feed brings. The page passes each of its messages to `heard`. */
export function tracking(batch, changed) {
  let meanwhile;
  let older; // the totals of a batch that is too old for the feed, or has been deleted
  const self = { tickets: new Map(), heard, show };

  // All tickets are read once. After that the feed brings each one that changes, and the newest batches' totals.
  const whole = resource(async () => {
    meanwhile = [];
    const status = await call("fleet/status", { batch });
    self.tickets = new Map(status.tickets.map((ticket) => [ticket.id, ticket]));
    apply(meanwhile, status.project);
    meanwhile = null;
    return status;
  }, 2000);
  const told = () => live.fleets.find((one) => one.batch === batch);

  function apply(brought, project) {
    const own = brought.filter((one) => one.project === project && self.tickets.has(one.id));
    own.forEach((ticket) => self.tickets.set(ticket.id, ticket));
    if (own.length) changed(own.map(({ id }) => id));
  }

  function heard(message) {
    meanwhile?.push(...message.tickets);
    apply(message.tickets, whole.data?.project);
    if (message.all || (message.beat && whole.error)) whole.reload();
    if (told()) older = null;
    else if (!older) older = resource(() => call("fleet/status", { batch, limit: 0 }), 1000);
    else if (message.beat) older.reload();
  }

  /** `view` gets the batch's totals. */
  function show(view) {
    return whole.show((status) => {
      if (older?.error?.code === "not_found") return empty("This batch has been deleted");
      return view(told() ?? older?.data ?? status);
    });
  }

  return self;
}
