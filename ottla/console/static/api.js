// Asks the broker, and keeps the few minutes of samples that the charts draw.

const WINDOW_S = 180;
// Longer than the server waits for a broker, so this is for a machine that has gone silent.
const PATIENCE_MS = 30_000;
const samples = new Map();

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Returns the answer's text.
export async function call(path, options) {
  let response, text;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`_console/${path}`, { signal, ...options });
    text = await response.text();
  } catch {
    throw new Refusal(0, "The broker does not answer.");
  }
  if (!response.ok) throw new Refusal(response.status, text.trim());
  return text;
}

export const get = async (view, query = {}) =>
  JSON.parse(await call(`${view}?${new URLSearchParams(query)}`));

export async function act(name, fields) {
  const headers = { "content-type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(fields) };
  return JSON.parse(await call(`actions/${name}`, options));
}

// Returns the recent answers, oldest first. All but the last hold only what `keep` takes of them.
export async function sample(view, query, keep) {
  const key = JSON.stringify([view, query]);
  const answer = await get(view, query).catch((error) => {
    // So that no chart draws a line through the time for which nothing is known.
    const last = samples.get(key)?.at(-1);
    if (last) last.isBeforeGap = true;
    throw error;
  });
  const earlier = (samples.get(key) ?? []).filter(
    ({ time }) => time < answer.time && time > answer.time - WINDOW_S,
  );
  const history = [...earlier, { time: answer.time, figures: keep(answer) }];
  samples.set(key, history);
  return { ...answer, history };
}

export const forget = () => samples.clear();
