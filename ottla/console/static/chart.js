// A line chart of the last few minutes. `series` is a list of { name, points: [[time, value]] }.
// A null value is unknown, and leaves a gap.

import { duration, h, muted } from "./dom.js";

const SHORTEST_SPAN_S = 10;

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The next round number, in steps of `base`: 1000, 1024 for bytes, or 60 for times.
function ceiling(value, base) {
  const unit = base ** Math.floor(Math.log(Math.max(value, 1)) / Math.log(base));
  return unit * [2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base].find((n) => n * unit >= value);
}

function stretches(points) {
  const found = [[]];
  for (const point of points) {
    if (point[1] == null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((each) => each.length);
}

export function chart(title, series, format, base = 1000) {
  const all = series.flatMap(({ points }) => points);
  const times = all.map(([time]) => time);
  const end = Math.max(0, ...times);
  const span = Math.max(end - Math.min(end, ...times), SHORTEST_SPAN_S);
  const top = ceiling(Math.max(0, ...all.map(([, value]) => value)), base);
  const x = (time) => (100 - ((end - time) / span) * 100).toFixed(2);
  const y = (value) => (100 - (value / top) * 100).toFixed(2);

  const shapes = series.flatMap(({ points }, index) =>
    stretches(points).flatMap((known) => {
      const line = known.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
      const area = `${x(known[0][0])},100 ${line} ${x(known.at(-1)[0])},100`;
      return [
        svg("polygon", { class: `series-${index}`, points: area }),
        // With its first point twice, a line of one point shows as a dot.
        svg("polyline", { class: `series-${index}`, points: `${line.split(" ")[0]} ${line}` }),
      ];
    }),
  );
  const grid = [0, 50, 100].map((at) => svg("line", { x1: 0, x2: 100, y1: at, y2: at }));
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  const latest = series.map(({ name, points }, index) => {
    const value = points.at(-1)?.[1];
    if (value == null) return h("span.unknown", points.length ? "unknown" : "…");
    return h(`span.series-${index}`, format(value), " ", muted(name));
  });
  return h(
    "section.card.chart",
    h("h2", title),
    h(".latest", latest),
    h(
      ".plot",
      h(
        ".y-axis",
        [top, top / 2, 0].map((value) => h("span", format(value))),
      ),
      svg("svg", { ...frame, "aria-label": title }, ...grid, ...shapes),
      h(".x-axis", h("span", `${duration(span)} ago`), h("span", "now")),
    ),
  );
}

// How fast some counters grew together. `counters(figures)` is a Map; a null in it is unknown.
export function rates(history, counters) {
  return history.slice(1).map(({ time, figures }, index) => {
    const [before, now] = [counters(history[index].figures), counters(figures)];
    const steps = [...now]
      .filter(([name, value]) => value != null && before.get(name) != null)
      .map(([name, value]) => Math.max(value - before.get(name), 0));
    const isUnknown = history[index].isBeforeGap || (now.size && before.size && !steps.length);
    const growth = steps.reduce((sum, step) => sum + step, 0);
    return [time, isUnknown ? null : growth / (time - history[index].time)];
  });
}

export const levels = (history, read) =>
  history.flatMap(({ time, figures, isBeforeGap }) => [
    [time, read(figures) ?? null],
    ...(isBeforeGap ? [[time, null]] : []),
  ]);
