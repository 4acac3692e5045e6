/* What a terminal sends for a key, a paste and the wheel. */

const NAMED = { Enter: "\r", Tab: "\t", Backspace: "\x7f", Escape: "\x1b" };
const CURSOR = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const NUMBERED = { Insert: 2, Delete: 3, PageUp: 5, PageDown: 6 };

/** Null for a key that types text, or that belongs to the browser. */
export function encodeKey({ key, ctrlKey, altKey, shiftKey, metaKey }, modes) {
  const modifiers = 1 + (shiftKey ? 1 : 0) + (altKey ? 2 : 0) + (ctrlKey ? 4 : 0);
  if (metaKey || (key === "Insert" && modifiers > 1)) return null;
  if (key === "Enter" && shiftKey) return "\x1b\r"; // a new line in Claude Code
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (key in NAMED) return (altKey ? "\x1b" : "") + NAMED[key];
  if (key in CURSOR) return (modifiers > 1 ? `\x1b[1;${modifiers}` : modes.arrows ? "\x1bO" : "\x1b[") + CURSOR[key];
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ""}~`;
  // Ctrl-V pastes. Ctrl-Z would suspend an agent that no shell can bring back.
  if (ctrlKey && !altKey && !shiftKey && /^[a-uw-y_]$/.test(key)) return String.fromCharCode(key.charCodeAt(0) & 31);
  return altKey && !ctrlKey && /^[a-z]$/.test(key) ? `\x1b${key}` : null;
}

/** Without its control characters, pasted text cannot end the paste early and press keys. */
export function encodePaste(text, modes) {
  const safe = text.replace(/\r?\n/g, "\r").replace(/[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]/g, "");
  return modes.paste ? `\x1b[200~${safe}\x1b[201~` : safe.replaceAll("\r", " ");
}

export const encodeWheel = (down, [columns, rows]) => `\x1b[<${down ? 65 : 64};${columns >> 1};${rows >> 1}M`;
