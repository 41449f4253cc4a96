// Asks the broker, and keeps the few minutes of samples that the charts draw.

const WINDOW_S = 180;
const samples = new Map();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(path, options) {
  const response = await fetch(`_console/${path}`, options).catch(() => {
    throw new Refusal(0, "The broker does not answer. Still trying.");
  });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

export const get = async (view, query = {}) =>
  (await call(`${view}?${new URLSearchParams(query)}`)).json();

// Returns the recent answers, oldest first. All but the last hold only what `keep` takes of them.
export async function sample(view, query, keep) {
  const answer = await get(view, query);
  const key = JSON.stringify([view, query]);
  const earlier = (samples.get(key) ?? []).filter(
    ({ time }) => time < answer.time && time > answer.time - WINDOW_S,
  );
  const history = [...earlier, { time: answer.time, figures: keep(answer) }];
  samples.set(key, history);
  return { ...answer, history };
}

export const forget = () => samples.clear();
