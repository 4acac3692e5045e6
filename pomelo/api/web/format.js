/* Numbers, times and states in words. */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PERCENT = new Intl.NumberFormat("en", { style: "percent", roundingMode: "halfEven" });
const TONES = {
  good: "idle done pass end_turn up live better landed added",
  busy: "starting thinking tool_use compacting running renamed",
  wait: "awaiting_input needs_trust blocked paused unfinished stale error draining binary",
  bad: "died failed fail down worse deleted",
};

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => COMPACT.format(number);
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (clause) => `${clause[0].toUpperCase()}${clause.slice(1)}.`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const date = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].split(" ").includes(state)) ?? "plain";

/** The state and the text of the badge of a session that has ended. Only one that nobody ended has died. */
export function ending(cause) {
  const asked = { killed: "stopped", user_exited: "exited" }[cause];
  return asked ? [asked] : ["died", cause ? `died: ${words(cause)}` : "died"];
}

/** The time of day, with the date unless that is today. */
export function moment(ms) {
  const isToday = new Date(ms).toDateString() === new Date().toDateString();
  return isToday ? new Date(ms).toLocaleTimeString() : date(ms);
}

/** What a fleet's budget counts: every kind. */
export const tokens = (usage) => Object.values(usage).reduce((sum, amount) => sum + amount, 0);

/** An amount below a cent keeps more digits, so that it does not look free. */
export function dollars(usd) {
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const minimumFractionDigits = usd > 0 && usd < 0.01 ? 4 : 2;
  return usd.toLocaleString("en", { style: "currency", currency: "USD", minimumFractionDigits });
}

/** An estimated cost. If some tokens have no price it is "$1.20+?", and "unknown" if none has one. */
export function cost({ cost_usd, priced_usd }) {
  if (cost_usd != null) return dollars(cost_usd);
  return priced_usd ? `${dollars(priced_usd)}+?` : "unknown";
}

/** Only all and none are shown as 100% and 0%. */
export function percent(share) {
  return share > 0.99 && share < 1 ? ">99%" : share > 0 && share < 0.01 ? "<1%" : PERCENT.format(share);
}

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  const rest = unit === "h" ? ` ${Math.floor((seconds % size) / 60)}m` : "";
  return `${Math.floor(seconds / size)}${unit}${rest}`;
}

/** The address of a page of the app. */
export const page = (name, params = {}) => `#/${name}?${new URLSearchParams(params)}`.replace(/\?$/, "");
