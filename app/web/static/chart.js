// Rows that share one time axis. A row is {height, draw(x, y)}, and may have:
// max (then y scales to it), label and href, read(at) for the tooltip, and pick(at, secondsPerPixel) for a click.
// One whose height depends on the room has fit(width, margin), which gives that height and an `overlay` to draw.

import { fill, h, s } from "./dom.js";
import { clock, compact, day, stamp } from "./format.js";
import { gapBand, scale, textWidth } from "./rows.js";

const RIGHT = 14;
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

export class Chart {
  #canvas = h("div");
  #parts = Object.fromEntries(["hair", "cursor", "brush", "tip"].map((name) => [name, h("div", { class: name, hidden: true })]));
  #shown = null;
  #pressedAt = null;
  #pointer = null;
  #margin;

  /** `margin` is the room for the rows' labels. `onstep` gets -1 or 1 and whether to go by time, for an arrow key. */
  constructor({ margin, onpick, onzoom, onstep }, signal) {
    Object.assign(this, { onpick, onzoom, onstep });
    this.#margin = margin;
    const label = "Timeline. The arrow keys go between decisions, and with Shift they go by time.";
    this.element = h("div.chart", this.#canvas, Object.values(this.#parts), {
      tabindex: 0,
      role: "group",
      "aria-label": label,
      onpointerdown: (event) => this.#press(event),
      onpointermove: (event) => this.#hover(event),
      onpointerup: (event) => this.#release(event),
      onpointercancel: () => {
        this.#pressedAt = null;
        this.#hover(null);
      },
      onpointerleave: () => this.#hover(null),
      onkeydown: (event) => this.#key(event),
    });
    addEventListener("resize", () => this.#shown && this.show(...this.#shown.args), { signal });
  }

  get left() {
    return Math.min(this.#margin, Math.round(this.element.clientWidth / 3.5));
  }

  get width() {
    return Math.max(100, this.element.clientWidth - this.left - RIGHT);
  }

  show(frame, rows, at) {
    const { width, left } = this, perPixel = (frame.end - frame.start) / width;
    const x = (time) => Math.round(10 * Math.min(width + 9, Math.max(-9, (time - frame.start) / perPixel))) / 10;
    const { step, ticks } = timeTicks(frame, width);
    const unknown = [[frame.start, Math.max(frame.begins, frame.events_from)], [frame.known_until, frame.end]];
    const blanks = (height, labelled) => [
      unknown.map(([since, until]) => until > since && s("rect.unknown", { x: x(since), width: x(until) - x(since), height })),
      frame.unrecorded.map((gap) => gapBand(gap, x, width, height, labelled)),
    ];
    const tickText = (tick) => (tick % 86400 ? clock(tick).slice(0, step < 60 ? 8 : 5) : day(tick));
    let top = 0;
    const placed = [];
    for (const row of rows.filter(Boolean)) {
      const fitted = { ...row, ...row.fit?.(width, left), top };
      placed.push(fitted);
      top += fitted.height;
    }
    const drawn = placed.map(({ height, ...row }) => {
      const axis = row.max == null ? null : scale(row.max, row.whole), name = row.name ?? row.label;
      const y = (value) => Math.round(10 * (height - 1 - ((height - 8) * value) / axis.top)) / 10;
      const label = row.label && s("text.label", { x: -8, y: height / 2 + 4 }, shortened(row.label, left), s("title", row.label));
      return s("g", { transform: `translate(${left},${row.top})`, "data-row": name, "data-key": name },
        row.href ? s("a", { href: row.href, class: row.chosen && "chosen" }, label) : label,
        axis?.marks.map((mark) => [s("path.grid", { d: `M0,${y(mark)}H${width}` }), s("text.label", { x: -8, y: y(mark) + 4 }, compact(mark))]),
        !row.plain && s("path.grid", { d: ticks.map((tick) => `M${x(tick)},0v${height}`).join("") }),
        // An inner <svg> cuts off what lies outside the range.
        row.draw && s("svg", { width, height }, s("g", blanks(height, Boolean(axis))), s("g", row.draw(x, y))),
        row.axis && ticks.map((tick) => x(tick) < width - 14 && s("text.tick", { x: x(tick), y: 16 }, tickText(tick))),
        row.overlay);
    });
    const hatch = s("pattern", { id: "hatch", width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" }, s("path", { d: "M1,0v7" }));
    const dots = s("pattern", { id: "dots", width: 5, height: 5, patternUnits: "userSpaceOnUse" }, s("circle", { cx: 2.5, cy: 2.5, r: 0.9 }));
    fill(this.#canvas, s("svg", { width: "100%", height: top }, hatch, dots, drawn));
    this.#shown = { args: [frame, rows, at], frame, placed, perPixel };
    this.#place("cursor", at != null && at >= frame.start && at <= frame.end ? x(at) : null);
    this.#hover(this.#pointer);
  }

  #place(part, pixel, width) {
    const { style } = Object.assign(this.#parts[part], { hidden: pixel == null });
    style.left = `${this.left + pixel}px`;
    if (width) style.width = `${width}px`;
  }

  #locate(event) {
    const box = this.element.getBoundingClientRect();
    const { frame, placed, perPixel } = this.#shown;
    const raw = event.clientX - box.left - this.left;
    const pixel = Math.min(this.width, Math.max(0, raw));
    const down = event.clientY - box.top;
    return { pixel, down, inside: raw === pixel, at: frame.start + pixel * perPixel, row: placed.findLast((row) => row.top <= down) };
  }

  #press(event) {
    if (!this.#shown || event.button || !this.#locate(event).inside) return;
    this.#pressedAt = this.#locate(event);
    this.element.setPointerCapture(event.pointerId);
  }

  #release(event) {
    const from = this.#pressedAt;
    if (!from) return;
    const to = this.#locate(event);
    this.#pressedAt = null;
    this.#hover(event);
    if (Math.abs(to.pixel - from.pixel) > 5) return this.onzoom(Math.min(from.at, to.at), Math.max(from.at, to.at));
    // Unless the chart is zoomed far in, a click cannot mean a fraction of a second.
    const { perPixel } = this.#shown, at = perPixel > 0.05 ? Math.floor(to.at) : to.at;
    this.onpick(to.row?.pick?.(at, perPixel) ?? { at });
  }

  #key(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || !this.#shown || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.onstep(direction, event.shiftKey);
  }

  #hover(event) {
    this.#pointer = event;
    const here = event && this.#shown && this.#locate(event), from = this.#pressedAt, { tip } = this.#parts;
    this.#place("hair", here?.inside ? here.pixel : null);
    this.#place("brush", from && here ? Math.min(from.pixel, here.pixel) : null, from && here && Math.abs(from.pixel - here.pixel) + 1);
    tip.hidden = !here?.inside;
    if (tip.hidden) return;
    const { frame, placed, perPixel } = this.#shown;
    const known = here.at >= Math.max(frame.begins, frame.events_from) && here.at <= frame.known_until;
    const gap = frame.unrecorded.find(({ started_at, ended_at }) => started_at < here.at && here.at < ended_at);
    const lines = placed.filter((row) => known && !gap && row.read && (!row.href || row === here.row)).flatMap((row) => row.read(here.at, perPixel));
    fill(tip, h("b", `${stamp(here.at)} UTC`), !known && h("div", "Outside what was read from the log"),
      gap && h("div", `Nothing is known: ${gap.text}.`),
      lines.filter(Boolean).map(([name, value, kind]) => h("div", h("span.dot", { class: kind }), h("span.quiet", name), value)));
    const pixel = this.left + here.pixel;
    const beside = here.pixel > this.width / 2 ? pixel - tip.offsetWidth - 14 : pixel + 14;
    tip.style.left = `${Math.max(0, Math.min(beside, this.element.clientWidth - tip.offsetWidth))}px`;
    tip.style.top = `${Math.max(0, here.down - tip.offsetHeight / 2)}px`;
  }
}

/** Round times for the axis, at least 62 to 84 pixels apart, and the seconds between them. */
function timeTicks({ start, end }, width) {
  const apart = Math.min(84, Math.max(62, width / 4)) * ((end - start) / width);
  const step = TICKS_S.find((seconds) => seconds >= apart) ?? Math.ceil(apart / 86400) * 86400;
  const ticks = [];
  for (let tick = Math.ceil(start / step) * step; tick <= end; tick += step) ticks.push(tick);
  return { step, ticks };
}

/** Cuts a label at its start, because pods' names differ at the end. */
function shortened(label, room) {
  let kept = label.length;
  while (kept > 1 && textWidth(label.slice(-kept)) > room - (kept < label.length ? 20 : 8)) kept--;
  return kept < label.length ? `…${label.slice(-kept)}` : label;
}
