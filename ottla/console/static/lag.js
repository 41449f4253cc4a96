// Lag, of which a part or all may be unknown. What is unknown is never shown as zero.

import { sample } from "./api.js";
import { levels } from "./chart.js";
import { count, h } from "./dom.js";

export const sampleGroups = () => sample("groups", {}, (answer) => answer);

// What a chart can draw of these partitions' lag: all of it, the least that it can be, or nothing.
// A sum without the partitions that are offline would pass for progress.
function chartedLag(partitions) {
  if (!partitions || partitions.some((each) => each.end_offset == null)) return null;
  const known = partitions.reduce((sum, each) => sum + (each.lag ?? 0), 0);
  return known || partitions.every((each) => each.lag != null) ? known : null;
}

// `partitionsOf(answer)` gives null if some of them may be missing.
export function lagSeries(history, partitionsOf) {
  if (!history.length) return { name: "", points: [[0, null]] };
  const isPartial = partitionsOf(history.at(-1).figures)?.some((each) => each.lag == null);
  return {
    name: isPartial ? "records or more" : "records",
    points: levels(history, (answer) => chartedLag(partitionsOf(answer))),
  };
}

// Of a group, or of one of its partitions.
export function lagCell({ lag, lag_is_exact: isExact, lag_at_least: atLeast, partitions }) {
  if (lag != null) return (isExact ? "" : "~") + count(lag);
  const title = partitions && whyUnknown(partitions).join(" ");
  return h("span.warn", { title: title ?? "" }, atLeast ? `${count(atLeast)}+` : "unknown");
}

export function whyUnknown(partitions) {
  const some = (isOne) => partitions.filter(isOne).length;
  const ofAll = (number) => `${count(number)} of ${count(partitions.length)} partitions`;
  const offline = some((each) => each.end_offset == null);
  const uncommitted = some((each) => each.end_offset != null && each.lag == null);
  return [
    offline && `The end of ${ofAll(offline)} cannot be read now.`,
    uncommitted &&
      `The group has committed nothing in ${ofAll(uncommitted)}, ` +
        "so only its consumers know how much they have read there.",
    !partitions.length && "The group has neither offsets nor partitions.",
  ].filter(Boolean);
}
