// Times are UTC, as everywhere in Tidebook.

export const iso = (at) => new Date(Math.round(at * 1000)).toISOString().replace(".000Z", "Z");
export const clock = (at) => iso(at).slice(11, 19);
export const day = (at) => iso(at).slice(0, 10);
export const stamp = (at) => `${day(at)} ${clock(at)}`;
/** With its milliseconds, if it has any: several decisions can fall within one second. */
export const exact = (at) => iso(at).replace("T", " ").replace("Z", "");

export function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)}\u00a0${unit}`;
  }
  return `${Math.round(Math.max(0, seconds))}\u00a0s`;
}

export function number(value) {
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", { ...digits, signDisplay: "negative" });
}

/** For where there is room for about seven characters, as on an axis. */
export function compact(value) {
  const [prefix, size] = [["P", 1e15], ["T", 1e12], ["G", 1e9], ["M", 1e6]].find(([, size]) => value >= size) ?? ["", 1];
  return number(value / size) + prefix;
}

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function change(from, to) {
  if (from === to) return "same";
  if (!from) return `+${number(to)}`;
  const percent = Math.abs((100 * (to - from)) / from);
  return `${to > from ? "+" : "−"}${percent < 1 ? "<1" : number(Math.round(percent))} %`;
}

export const pairs = (settings) => Object.entries(settings).map(([key, value]) => `${key}=${value}`);
