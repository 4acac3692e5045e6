/* The pages that lead elsewhere: to Flower, from one of its tasks, and to a workspace's sessions. */

import { call } from "./api.js";
import { target } from "./cards.js";
import { h } from "./dom.js";
import { page } from "./format.js";
import { live } from "./live.js";
import { loading, resource } from "./resource.js";
import { inOrder, sessionTable } from "./sessions.js";
import { card, empty, heading, notice } from "./widgets.js";

/** Flower's tasks whose label holds `about`. */
export function flowerLink(about, text = "Tasks in Flower", kind = "button") {
  return live.flower && h("a", { class: kind, href: page("flower", { about }), target: "_blank" }, text);
}

export function flowerPage({ about = "" }) {
  const leaving = resource(async () => {
    const { code, flower } = await call("app/link");
    if (!flower) throw new Error("This node runs no Flower.");
    const address = new URL(`/sign-in?code=${code}#${new URLSearchParams({ about })}`, flower);
    address.hostname = location.hostname;
    location.replace(address);
  });
  return { title: "Flower", view: () => leaving.show(loading) };
}

/** A task's label starts with its batch, its session's handle or its workspace. */
export function taskPage({ name = "", label = "" }) {
  const [subject, , number] = label.split(" ");
  if (name.startsWith("pomelo.scenario"))
    return goTo(page("scenario", { batch: subject, ...(number && { run: number - 1 }) }));
  if (name === "pomelo.ticket") return goTo(page("fleet", { batch: subject, ticket: label.slice(subject.length + 1) }));
  if (name.startsWith("pomelo.fleet")) return goTo(subject ? page("fleet", { batch: subject }) : page("fleets"));
  if (/_workspace$|ticket_/.test(name) || !subject.includes("/")) return workspacePage({ name: subject });
  return workspacePage({ name: subject.slice(0, subject.lastIndexOf("/")) }, subject);
}

/** Goes straight on to the session `handle`, if only one project has it. */
export function workspacePage({ project, name }, handle) {
  const sessions = resource(async () => {
    const found = await call("app/workspace", { project, workspace: name });
    const meant = found.sessions.filter((session) => session.handle === handle);
    if (meant.length === 1) goTo(page("session", target(meant[0])));
    return found;
  });
  const list = (found) => (found.length ? sessionTable(inOrder(found)) : empty("No sessions in this workspace"));
  const content = (found) => [
    !found.exists && notice("plain", "This workspace has been deleted, or never existed."),
    card("Sessions", null, list(found.sessions)),
  ];
  return {
    title: name,
    view: () => [heading(name, ["Workspace", project], flowerLink(name)), sessions.show(content)],
    heard: (news) =>
      (news.all || news.beat || news.sessions.some(({ workspace }) => workspace === name)) && sessions.reload(),
  };
}

export function goTo(address) {
  location.replace(address);
  return { title: "Pomelo", view: loading };
}
