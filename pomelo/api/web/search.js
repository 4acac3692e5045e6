/* A list that the API filters and pages. */

import { call } from "./api.js";
import { paging, wanted } from "./listing.js";
import { resource } from "./resource.js";

/** `show(view)` draws the reply of `path` for the filter and the page in the address, and asks again if they change. */
export function search(path, size, body = {}) {
  const pages = paging(size);
  let total = Infinity;
  const question = () => ({ ...body, text: wanted(), skip: pages.skip(total), count: size });
  let asked = JSON.stringify(question());

  const found = resource(async () => {
    const reply = await call(path, question());
    total = reply.total;
    return reply;
  }, 100);

  function show(view) {
    if (JSON.stringify(question()) !== asked) {
      asked = JSON.stringify(question());
      found.reload();
    }
    return found.show((reply) => [view(reply), pages.footer(reply.total)]);
  }

  return { show, reload: found.reload };
}
