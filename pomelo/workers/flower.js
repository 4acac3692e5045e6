/* Runs in Flower's pages; flower.py calls one of these functions. */

/** The browser remembers the credentials of this request for Flower's origin. */
function signIn(user, pass) {
  const request = new XMLHttpRequest();
  request.open("GET", "/tasks", true, user, pass);
  request.onloadend = () => location.replace(`/tasks${location.hash}`);
  request.send();
}

/** Adds the links to the app, and runs the search that a link from the app names. */
function linkToApp(address) {
  const app = new URL(address);
  app.hostname = location.hostname;
  const link = (text, page, className) =>
    Object.assign(document.createElement("a"), { textContent: text, href: app + page, className });
  const item = Object.assign(document.createElement("li"), { className: "nav-item" });
  item.append(link("Pomelo", "", "nav-link"));
  document.querySelector(".app-nav")?.append(item);

  const [name, label] = [".task-name-value a", "#task-page .detail-code"].map((part) => document.querySelector(part));
  if (name && label) {
    const task = new URLSearchParams({ name: name.textContent, label: label.textContent });
    document.querySelector(".detail-actions").prepend(link("Open in Pomelo", `#/task?${task}`, "btn btn-primary me-2"));
  }

  // The id's column is the last and often out of sight, so a task's name opens the task too.
  $("#tasks-table").on("draw.dt", () => {
    for (const row of document.querySelectorAll("#tasks-table tbody tr[id]")) {
      row.querySelector("a").href = `/task/${encodeURIComponent(row.id)}`;
    }
  });

  const about = new URLSearchParams(location.hash.slice(1)).get("about");
  if (about !== null && document.querySelector("#tasks-table")) {
    $(() =>
      $("#tasks-table")
        .DataTable()
        .search(about && `args:${JSON.stringify(about)}`)
        .draw(),
    );
  }
}
