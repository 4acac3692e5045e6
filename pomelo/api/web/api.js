/* Calls and sockets. The pass is kept in this origin's storage, where no other port of the host can read it. */

const RETRY_MS = [100, 250, 500, 1000, 2000];
const pass = () => localStorage.getItem("pass") ?? "none";

/** Throws an Error with the API's message and `code`. */
export async function call(path, body = {}) {
  const headers = { Authorization: `Bearer ${pass()}`, "Content-Type": "application/json" };
  const response = await fetch(`v1/${path}`, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The API does not answer.");
  });
  if (response.status === 401) location.replace(`?code=${location.hash}`);
  const reply = await response.json().catch(() => ({ message: `The API answered with HTTP ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(reply.message), { code: reply.error });
  return reply;
}

/** A WebSocket of JSON messages that reconnects until it is closed, also after `silenceMs` without a message. */
export function connect(path, { opened, message, broke, silenceMs }) {
  let socket, timer;
  let failures = 0;

  function open() {
    socket = new WebSocket(new URL(`v1/${path}`, location.href.replace(/^http/, "ws")), ["pom", pass()]);
    socket.onopen = opened;
    socket.onclose = retry;
    socket.onmessage = ({ data }) => {
      const received = JSON.parse(data);
      if (received.error) return retry(received);
      failures = 0;
      watch();
      message(received);
    };
    watch();
  }

  function watch() {
    clearTimeout(timer);
    if (silenceMs) timer = setTimeout(retry, silenceMs);
  }

  function retry(reason) {
    close();
    timer = setTimeout(open, RETRY_MS[failures++] ?? RETRY_MS.at(-1));
    broke(reason?.message);
  }

  function close() {
    clearTimeout(timer);
    socket.onclose = socket.onmessage = null;
    socket.close();
  }

  open();
  return { close, retry, send: (data) => socket.readyState === WebSocket.OPEN && socket.send(data) };
}
