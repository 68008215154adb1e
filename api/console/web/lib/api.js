// Calls the REST API, and rides out a controller that goes away.
import { setReconnecting } from '../ui/notices.js';
import { parseExact } from './json.js';
import { session, signOut } from './session.js';

const retryMs = 1000;
const patienceMs = 15000;

export class Problem extends Error {
  constructor(status, detail, fields = []) {
    super(detail);
    this.status = status;
    this.fields = fields;
  }
}

// A status of 0 means that no answer came.
const isOutage = (error) => [0, 429, 502, 503, 504].includes(error.status);

export const sleep = (ms, signal) => new Promise((resolve, reject) => {
  signal?.throwIfAborted();
  const abort = () => reject(signal.reason);
  signal?.addEventListener('abort', abort, { once: true });
  setTimeout(() => {
    signal?.removeEventListener('abort', abort);
    resolve();
  }, ms);
});

// request sends one request and gives its response, or throws a Problem.
export async function request(method, path, { query = {}, body, headers, signal, token = session.token } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const silence = new AbortController();
  const timer = setTimeout(() => silence.abort(), patienceMs);
  let response;
  try {
    response = await fetch(`v1/${path}?${search}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, ...(body && { 'Content-Type': 'application/json' }), ...headers },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([signal, silence.signal].filter(Boolean)),
    });
  } catch {
    signal?.throwIfAborted();
    throw new Problem(0, 'The controller cannot be reached.');
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401 && token === session.token) signOut('Your token has expired or was revoked.');
  throw new Problem(response.status, problem.detail ?? `The server answered ${response.status}.`, problem.errors);
}

// persist runs attempt until it is not stopped by an outage.
export async function persist(attempt, signal) {
  const waiter = {};
  try {
    for (;;) {
      try {
        return await attempt(() => setReconnecting(waiter, false));
      } catch (error) {
        if (!isOutage(error)) throw error;
        setReconnecting(waiter, true);
        await sleep(retryMs, signal);
      }
    }
  } finally {
    setReconnecting(waiter, false);
  }
}

function brokeOff(error) {
  throw error.name === 'AbortError' ? error : new Problem(0, 'The connection to the controller broke.');
}

const readJson = async (response) => parseExact(await response.text().catch(brokeOff));

// chunks gives the text of an answer as it arrives.
export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const { done, value } = await reader.read().catch(brokeOff);
    if (done) return;
    yield value;
  }
}

export const getOnce = async (path, options) => readJson(await request('GET', path, options));
export const get = (path, options = {}) => persist(() => getOnce(path, options), options.signal);
export const list = async (path, options) => (await get(path, options)).items;

// send makes a write. It is never repeated, since it may have taken effect.
export async function send(method, path, options = {}) {
  try {
    return await readJson(await request(method, path, options));
  } catch (error) {
    if (isOutage(error) && !options.query?.dry_run) error.message += ' The change may or may not have been made.';
    throw error;
  }
}

// ifMatch gives the header that makes a write conditional on the revision that was shown.
export const ifMatch = (revision) => ({ 'If-Match': `"${revision}"` });

// poll calls load now and then until the signal, and reports what fails to onError.
export async function poll(ms, signal, load, onError) {
  while (!signal.aborted) {
    try {
      await sleep(ms, signal);
      if (!document.hidden) await load();
    } catch (error) {
      if (!signal.aborted) onError(error);
    }
  }
}

// instanceApi binds the calls to one instance.
export function instanceApi({ tenant, location, family, name }) {
  const base = ['instances', location, family, name].map(encodeURIComponent).join('/');
  const scoped = (options = {}) => ({ ...options, query: { tenant, ...options.query } });
  return {
    get: (below, options) => get(base + below, scoped(options)),
    send: (method, below, options) => send(method, base + below, scoped(options)),
    request: (below, options) => request('GET', base + below, scoped(options)),
  };
}
