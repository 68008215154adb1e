// A replica's output, as it is printed.
import { chunks, persist, sleep } from '../../lib/api.js';
import { h, region } from '../../lib/dom.js';
import { sentence } from '../../lib/format.js';
import { card } from '../../ui/parts.js';

const tail = 500;
const maxCharacters = 500000;
const terminalCodes = /\x1b\[[0-9;?]*[A-Za-z]/g;

export function logsTab({ api, signal }) {
  const output = h('pre.log', { tabindex: 0, role: 'log', 'aria-label': 'Output', 'aria-live': 'off' });
  let size = 0;

  function append(text) {
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
    const clean = text.replace(terminalCodes, '');
    output.append(clean);
    for (size += clean.length; size > maxCharacters && output.childNodes.length > 1; output.firstChild.remove()) {
      size -= output.firstChild.length;
    }
    if (atEnd) output.scrollTop = output.scrollHeight;
  }
  function clear(placeholder) {
    output.replaceChildren();
    output.dataset.placeholder = placeholder;
    size = 0;
  }

  // A stream ends when its replica is replaced or its controller goes, so it is opened again.
  async function follow(replica, until) {
    while (!until.aborted) {
      await persist(async (connected) => {
        const response = await api.request('/logs', { query: { replica, tail, follow: true }, signal: until });
        connected();
        clear('Nothing has been printed yet.');
        for await (const text of chunks(response)) append(text);
      }, until).catch((error) => until.aborted || clear(sentence(error.message)));
      await sleep(2000, until).catch(() => {});
    }
  }

  let leave = new AbortController();
  function choose(replica) {
    leave.abort();
    leave = new AbortController();
    clear('Loading…');
    follow(replica, AbortSignal.any([signal, leave.signal]));
  }

  const [menu, drawMenu] = region('select', (n) => Array.from({ length: n }, (_, i) =>
    h('option', { value: i, selected: String(i) === menu.value }, `Replica ${i}`)));
  menu.ariaLabel = 'Replica';
  menu.addEventListener('change', () => choose(menu.value));
  choose(0);
  return {
    element: card('Logs', h('div.actions', h('span.muted.wide', 'Live, with secrets masked'), menu), output),
    update({ status }) {
      menu.hidden = status.replicas.length < 2;
      drawMenu(status.replicas.length);
    },
  };
}
