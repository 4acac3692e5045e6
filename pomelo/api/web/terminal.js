/* A session's terminal. The API emulates it and sends the rows that changed, as runs of styled text. */

import { connect } from "./api.js";
import { redraw } from "./dom.js";
import { encodeKey, encodePaste, encodeWheel } from "./keys.js";

const PADDING = 16;
const SMALLEST_FONT_PX = 9;
const make = (tag, props) => Object.assign(document.createElement(tag), props);

export class Terminal {
  #lines = make("div");
  #grid = make("div", { className: "cells" });
  #ruler = make("div", { className: "ruler" });
  // It sits at the cursor and takes the keys, so that input methods and a phone's keyboard work.
  #input = make("textarea", { ariaLabel: "Terminal", autocapitalize: "off", autocomplete: "off", spellcheck: false });
  #resizes = new ResizeObserver(() => this.#fit());
  #screen = { modes: {} };
  #socket;
  #sizing = false; // only a page whose person took over or typed gives the terminal its size
  element = make("div", { className: "terminal" });
  driving = false;
  connected = false;

  /** `dropped` hears of keys that were not sent. */
  constructor(target, dropped) {
    this.dropped = dropped;
    this.#grid.append(this.#lines, this.#input);
    this.element.append(this.#ruler, this.#grid);
    this.#input.setAttribute("autocorrect", "off");
    this.#listen();
    this.#socket = connect("app/screen", {
      opened: () => {
        this.#socket.send(JSON.stringify(target));
        this.#fit();
      },
      message: (message) => message.lines && this.#paint(message),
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

  /** Says whether a person drives the session, here or elsewhere. */
  allowKeys(driving) {
    if (this.driving && !driving && this.#sizing) {
      this.#sizing = false;
      this.reconnect(); // the terminal forgets the size of a viewer that has left
    }
    this.driving = driving;
    this.#input.inputMode = driving ? "text" : "none";
  }

  /** The person at this page has taken the session over. */
  drive() {
    this.#takeSize();
    this.#input.focus({ preventScroll: true });
  }

  /** Takes a keyboard event, or as much of one as `encodeKey` reads. False if the key is not a terminal's own. */
  press(event) {
    const keys = encodeKey(event, this.#screen.modes);
    if (keys) this.#send(keys);
    return Boolean(keys);
  }

  #send(keys) {
    if (!this.driving || !this.connected) return this.dropped();
    if (!this.#sizing) this.#takeSize();
    this.#socket.send(new TextEncoder().encode(keys));
  }

  #takeSize() {
    this.#sizing = true;
    this.#fit();
  }

  #listen() {
    const input = this.#input;
    const showComposed = () => {
      input.classList.toggle("composing", input.value !== "");
      input.style.width = input.value ? `${2 * input.value.length + 1}ch` : "";
    };
    const flush = () => {
      if (input.value) this.#send(input.value.length > 1 ? encodePaste(input.value, this.#screen.modes) : input.value);
      input.value = "";
      showComposed();
    };
    input.onkeydown = (event) => {
      if (event.isComposing || (!this.driving && (event.key === "Tab" || event.ctrlKey))) return;
      if (event.ctrlKey && event.key === "]") this.element.closest("main").focus();
      else if (!this.press(event)) return;
      event.preventDefault();
    };
    input.oninput = (event) => (event.isComposing ? showComposed() : flush());
    input.addEventListener("compositionend", flush);
    this.element.onclick = () => getSelection().isCollapsed && input.focus({ preventScroll: true });
    this.element.onwheel = (event) => {
      // The agent scrolls for everyone, so a page that only watches scrolls its own view.
      if (!this.#sizing || !this.#screen.modes.mouse || !event.deltaY || event.ctrlKey) return;
      event.preventDefault();
      this.#send(encodeWheel(event.deltaY > 0, this.#screen.size));
    };
  }

  /** Asks for the size that fits, if this page may, and shrinks the font of a screen that is larger than that. */
  #fit() {
    const cell = this.#ruler.getBoundingClientRect();
    if (!cell.width) return;
    const columns = (this.element.offsetWidth - PADDING) / cell.width;
    const rows = (this.element.offsetHeight - PADDING) / cell.height;
    if (this.#sizing) this.#socket.send(JSON.stringify({ columns: Math.floor(columns), rows: Math.floor(rows) }));
    if (!this.#screen.size) return;
    const scale = Math.min(1, columns / this.#screen.size[0], rows / this.#screen.size[1]);
    this.#grid.style.fontSize = `max(${SMALLEST_FONT_PX}px, ${Math.floor(100 * scale)}%)`;
  }

  #paint(screen) {
    const [lines, [, rows], [x, y]] = [this.#lines.children, screen.size, screen.cursor];
    while (lines.length > rows) this.#lines.lastChild.remove();
    while (lines.length < rows) this.#lines.append(make("div", { className: "line" }));
    for (const [row, runs] of screen.lines) lines[row].replaceChildren(...runs.map(span));
    Object.assign(this.#input.style, { left: `${x}ch`, top: `${y}lh` });
    this.#input.classList.toggle("shown", screen.modes.cursor);
    if (!this.connected) redraw((this.connected = true));
    const resized = String(screen.size) !== String(this.#screen.size);
    this.#screen = screen;
    if (!resized) return;
    this.#fit();
    this.element.scrollTop = this.element.scrollHeight; // the newest rows are at the bottom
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
