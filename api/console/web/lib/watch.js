// Follows instances over the API's server-sent events.
import { chunks, persist, Problem, request } from './api.js';

// The server speaks at least every five seconds.
const silenceMs = 15000;

export const keyOf = (i) => `${i.tenant}/${i.location}/${i.family}/${i.name}`;

function untilVisible(signal) {
  return document.hidden && new Promise((resolve) => {
    document.addEventListener('visibilitychange', resolve, { once: true, signal });
  });
}

// watch keeps a Map of instances by key, and calls onChange(instances, synced)
// as it changes. It ends only by failing, or with the signal.
export async function watch(query, signal, onChange, parse = JSON.parse) {
  const instances = new Map();
  let synced = false;

  async function follow(connected) {
    // A browser has six connections to a server, so a hidden tab gives up its own.
    const hangUp = new AbortController();
    const alive = AbortSignal.any([signal, hangUp.signal]);
    document.addEventListener('visibilitychange', () => document.hidden && hangUp.abort(), { signal: alive });
    const unlisted = new Set(instances.keys());
    let silence;
    let rest = '';
    try {
      for await (const chunk of chunks(await request('GET', 'watch', { query, signal: alive }))) {
        connected();
        clearTimeout(silence);
        silence = setTimeout(() => hangUp.abort(), silenceMs);
        const lines = (rest + chunk).split('\n');
        rest = lines.pop();
        const events = lines.filter((line) => line.startsWith('data: '));
        for (const line of events) apply(parse(line.slice(6)), unlisted);
        if (events.length) onChange(instances, synced);
      }
    } catch (error) {
      signal.throwIfAborted();
      if (!hangUp.signal.aborted) throw error;
    } finally {
      clearTimeout(silence);
      hangUp.abort();
    }
    if (!document.hidden) throw new Problem(0, 'The watch ended.');
  }

  function apply({ type, instance }, unlisted) {
    if (type === 'changed') {
      instances.set(keyOf(instance), instance);
      unlisted.delete(keyOf(instance));
    } else if (type === 'gone') {
      instances.delete(keyOf(instance));
    } else if (type === 'synced') {
      unlisted.forEach((key) => instances.delete(key));
      synced = true;
    }
  }

  for (;;) {
    await persist(follow, signal);
    await untilVisible(signal);
  }
}
