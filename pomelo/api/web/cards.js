/* The frame of a card that needs a person. */

import { h } from "./dom.js";
import { duration, page } from "./format.js";
import { now } from "./live.js";

export const target = ({ project, handle }) => ({ project, handle });
export const sessionLink = (session) => h("a.strong", { href: page("session", target(session)) }, session.handle);

/** `label` names the card, `title` is its first line, and `origin` stands beside that. */
export function needCard({ key, tone, label, title, origin }, ...content) {
  const header = h(".row", h("p.grow", title), h("span.muted.small", origin));
  return h("article.card.need", { key, class: tone, "aria-label": label }, h(".body", header, content));
}

/** A card that reads "HANDLE `what`". It names the project, since two can have sessions of the same name. */
export function sessionCard(session, { key, tone = "wait", what, since = session.at }, ...content) {
  const frame = {
    key: `${session.key} ${key}`,
    tone,
    label: `${session.handle} ${what}`,
    title: [sessionLink(session), " ", what],
    origin: `${session.project} · ${duration(now() - since)} ago`,
  };
  return needCard(frame, content);
}
