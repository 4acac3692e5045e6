/* A session's terminal. The API emulates it and sends the rows that changed, as runs of styled text. */

import { connect } from "./api.js";
import { redraw } from "./dom.js";
import { encodeKey, encodePaste, encodeWheel } from "./keys.js";

const PADDING = 16;
const make = (tag, props) => Object.assign(document.createElement(tag), props);

export class Terminal {
  #lines = make("div");
  #ruler = make("div", { className: "ruler" });
  // It sits at the cursor and takes the keys, so that input methods and a phone's keyboard work.
  #input = make("textarea", { ariaLabel: "Terminal", autocapitalize: "off", autocomplete: "off", spellcheck: false });
  #resizes = new ResizeObserver(() => this.#fit());
  #screen = { modes: {} };
  #socket;
  element = make("div", { className: "terminal" });
  driving = false;
  connected = false;

  /** `dropped` hears of keys that were not sent. */
  constructor(target, dropped) {
    this.dropped = dropped;
    this.element.append(this.#ruler, this.#lines, this.#input);
    this.#input.setAttribute("autocorrect", "off");
    this.#listen();
    this.#socket = connect("app/screen", {
      opened: () => {
        this.#socket.send(JSON.stringify(target));
        this.#fit();
      },
      message: (message) => (message.lines ? this.#paint(message) : redraw((this.connected = true))),
      broke: () => redraw((this.connected = false)),
    });
    this.#resizes.observe(this.element);
  }

  close() {
    this.#resizes.disconnect();
    this.#socket.close();
  }

  /** An idle terminal says nothing, so it cannot tell by itself that its connection is gone. */
  reconnect() {
    this.#socket.retry();
  }

  focus() {
    this.#input.focus({ preventScroll: true });
  }

  /** Takes a keyboard event, or as much of one as `encodeKey` reads. False if the key is not a terminal's own. */
  press(event) {
    const keys = encodeKey(event, this.#screen.modes);
    if (keys) this.#send(keys);
    return Boolean(keys);
  }

  #send(keys) {
    if (this.driving && this.connected) this.#socket.send(new TextEncoder().encode(keys));
    else this.dropped();
  }

  #listen() {
    const input = this.#input;
    const flush = () => {
      if (input.value) this.#send(input.value.length > 1 ? encodePaste(input.value, this.#screen.modes) : input.value);
      input.value = "";
    };
    input.onkeydown = (event) => {
      if (event.isComposing || (!this.driving && (event.key === "Tab" || event.ctrlKey))) return;
      if (event.ctrlKey && event.key === "]") this.element.closest("main").focus();
      else if (!this.press(event)) return;
      event.preventDefault();
    };
    input.oninput = (event) => event.isComposing || flush();
    input.addEventListener("compositionend", flush);
    input.onfocus = () => this.#fit(); // another viewer may have changed the size
    this.element.onclick = () => getSelection().isCollapsed && this.focus();
    this.element.onwheel = (event) => {
      if (!this.driving || !this.#screen.modes.mouse || !event.deltaY || event.ctrlKey) return;
      event.preventDefault();
      this.#send(encodeWheel(event.deltaY > 0, this.#screen.size));
    };
  }

  #fit() {
    const cell = this.#ruler.getBoundingClientRect();
    if (!cell.width) return;
    const columns = Math.floor((this.element.offsetWidth - PADDING) / cell.width);
    const rows = Math.floor((this.element.offsetHeight - PADDING) / cell.height);
    this.#socket.send(JSON.stringify({ columns, rows }));
  }

  #paint(screen) {
    const [lines, [, rows], [x, y]] = [this.#lines.children, screen.size, screen.cursor];
    while (lines.length > rows) this.#lines.lastChild.remove();
    while (lines.length < rows) this.#lines.append(make("div", { className: "line" }));
    for (const [row, runs] of screen.lines) lines[row].replaceChildren(...runs.map(span));
    const cell = this.#ruler.getBoundingClientRect();
    Object.assign(this.#input.style, { left: `${x * cell.width}px`, top: `${y * cell.height}px` });
    this.#input.classList.toggle("shown", screen.modes.cursor);
    this.#screen = screen;
  }
}

function span([text, foreground, background, flags, width]) {
  const css = (colour) => (typeof colour === "number" ? `var(--c${colour})` : colour);
  let [color, backgroundColor] = [css(foreground), css(background)];
  if (flags.includes("inverse")) [color, backgroundColor] = [backgroundColor ?? "var(--bg)", color ?? "var(--fg)"];
  const run = make("span", { textContent: text, className: flags });
  Object.assign(run.style, { color, backgroundColor, width: `${width}ch` });
  return run;
}
