// The parts that a chart's rows are drawn from. A series is a list of [since, value], and `known` is what `coverageOf` gives.

import { s } from "./dom.js";
import { clock } from "./format.js";

const LEGEND_LINE = 17, TITLE_FONT = "600 12px";
const GAP_LABELS = { stopped: "Stopped", down: "Not recorded", restored: "Lost in a restore", clock: "Wrong clock" };
const ruler = new OffscreenCanvas(1, 1).getContext("2d");

export const valueAt = (steps, at) => steps.findLast(([since]) => since <= at)?.[1] ?? null;
export const highest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);

/** How much of a timeline the log covers: up to `end`, except for the gaps in `unrecorded`. */
export const coverageOf = ({ end, known_until, unrecorded }) => ({ end: Math.min(end, known_until), unrecorded });

export function textWidth(text, font = "11px") {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

/** [since, until, value] for each period that has a value. Every line and band is made from these, so none crosses a gap. */
export function spans(steps, { end, unrecorded }) {
  const result = [];
  steps.forEach(([start, value], index) => {
    const until = Math.min(end, steps[index + 1]?.[0] ?? end);
    let since = start;
    if (value == null) return;
    for (const gap of unrecorded.filter((gap) => gap.started_at < until && gap.ended_at > start)) {
      if (gap.started_at > since) result.push([since, gap.started_at, value]);
      since = Math.max(since, gap.ended_at);
    }
    if (until >= since) result.push([since, until, value]);
  });
  return result;
}

/** Breaks off wherever the value is not known. With `closed` it is an area. */
export function stepPath(steps, known, x, y, closed) {
  let path = "", reached = null;
  const close = () => (closed && reached != null ? `V${y(0)}Z` : "");
  for (const [since, until, value] of spans(steps, known)) {
    if (since !== reached) path += `${close()}M${x(since)},${y(closed ? 0 : value)}`;
    path += `V${y(value)}H${x(until)}`;
    reached = until;
  }
  return path + close();
}

/** A round top for an axis, and the marks up to it. */
export function scale(max, whole, most = 4) {
  const rough = Math.max((max || 1) / most, whole ? 1 : 1e-3), power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each >= rough);
  const marks = Array.from({ length: Math.ceil((max || 1) / step - 1e-9) + 1 }, (_, index) => index * step);
  return { top: marks.at(-1), marks };
}

export function band(x, since, until, height, kind, text) {
  const left = Math.max(0, x(since)), width = Math.max(1.5, x(until) - left);
  return [
    s("rect", { class: kind, x: left, width, y: 1, height: height - 2 }),
    text && width > textWidth(text) + 12 && s("text.inside", { class: kind, x: left + 6, y: height / 2 + 4 }, text),
  ];
}

/** A period with no record. Its label stands on end where it does not fit across. */
export function gapBand({ started_at, ended_at, cause }, x, room, height, labelled) {
  const left = Math.max(0, x(started_at)), width = Math.max(1.5, Math.min(room, x(ended_at)) - left), text = GAP_LABELS[cause];
  const transform = `translate(${left + width / 2},${height / 2}) rotate(${width > textWidth(text) + 12 ? 0 : -90})`;
  return [s("rect.unrecorded", { x: left, width, height }), labelled && width > 12 && s("text.unrecorded", { transform, y: 4 }, text)];
}

/** A thin row of bands. `describe` gives a value's class and its words. */
export function strip(label, steps, known, describe) {
  return {
    label,
    height: 20,
    draw: (x) => spans(steps, known).map(([since, until, value]) => value && band(x, since, until, 20, ...describe(value))),
    read: (at) => (valueAt(steps, at) ? [[label, ...describe(valueAt(steps, at)).reverse()]] : []),
  };
}

export function marksRow(marks) {
  const near = (at, perPixel) => marks.filter((mark) => Math.abs(mark.at - at) <= 6 * perPixel);
  return {
    label: "Events",
    height: 20,
    draw: (x) => marks.map((mark) => s("path.mark", { class: mark.trouble && "trouble", d: `M${x(mark.at)},4l5,6l-5,6l-5,-6Z` })),
    read: (at, perPixel) => near(at, perPixel).slice(-3).map((mark) => [clock(mark.at), mark.text, mark.trouble ? "trouble" : "note"]),
    pick: (at, perPixel) => ({ at: near(at, perPixel).at(-1)?.at ?? at }),
  };
}

/** A row's title, and what its colours mean. Keys that do not fit beside the title go on lines below it. */
export function heading(title, legend, tooltip) {
  const keys = legend.filter(Boolean).map(([kind, text]) => ({ kind, text, length: textWidth(text) + 28 }));
  const fit = (width, margin) => {
    const spare = width - keys.reduce((sum, key) => sum + key.length, 0);
    const beside = spare > textWidth(title, TITLE_FONT);
    let [left, line] = beside ? [spare + 14, 0] : [-margin, 1];
    const drawn = keys.map(({ kind, text, length }) => {
      if (!beside && left + length - 14 > width) [left, line] = [-margin, line + 1];
      const [x, y] = [left, 22 + line * LEGEND_LINE];
      left += length;
      return [s("rect.key", { class: kind, x, y: y - 9, width: 10, height: 10, rx: 2 }), s("text", { x: x + 14, y }, text)];
    });
    let shown = title;
    while (shown.length > 1 && textWidth(shown, TITLE_FONT) > width + margin) shown = `${shown.slice(0, -2)}…`;
    const text = s("text.title", { x: beside ? 0 : -margin, y: 22 }, shown, tooltip && s("title", tooltip));
    return { height: 30 + line * LEGEND_LINE, overlay: [text, drawn] };
  };
  return { plain: true, fit };
}

export const AXIS = { height: 24, plain: true, axis: true };
export const SPACE = { height: 8, plain: true };
