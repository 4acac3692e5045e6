/* What the API's feed has said so far. */

import { call, connect } from "./api.js";
import { redraw } from "./dom.js";

export const live = {
  connected: false,
  problem: null, // why it is not connected
  sessions: new Map(),
  nodes: [],
  projects: [],
  workspaces: [],
  deaths: [],
  scenarios: [],
  fleets: [],
  blocked: [],
  flower: false,
};
let skewMs = 0;

/** The server's time, since a phone's clock may differ. */
export const now = () => Date.now() + skewMs;

/** `heard` gets each message, once `live` holds it. `lost` is called when a connection that worked breaks. */
export function follow(heard, lost) {
  connect("app/live", {
    silenceMs: 8000,
    message(message) {
      const { now, all, beat, sessions, gone = [], tickets, ...parts } = message;
      skewMs = now - Date.now();
      if (all) live.sessions.clear();
      for (const session of sessions) live.sessions.set(session.key, session);
      for (const key of gone) live.sessions.delete(key);
      Object.assign(live, parts, { connected: true, problem: null });
      heard(message);
      redraw();
    },
    broke(reason) {
      if (live.connected) lost();
      Object.assign(live, { connected: false, problem: reason ?? "The API does not answer" });
      // A browser does not say why a socket was refused. If the pass has expired, this leads to the sign-in.
      if (!reason) call("status").catch(() => {});
      redraw();
    },
  });
}
