// A form that tries itself as a dry run while it is filled in.
import { Problem } from '../../lib/api.js';
import { h, put } from '../../lib/dom.js';
import { card, note } from '../../ui/parts.js';
import { callout } from '../../ui/states.js';
import { previewOf } from './preview.js';

const pauseMs = 350;

// collect builds a document out of fields, by their paths.
export function collect(fields, read = (field) => field.read()) {
  const document = {};
  for (const field of fields) {
    let value;
    try {
      value = read(field);
    } catch (error) {
      throw new Problem(422, error.message, [{ field: field.path, message: error.message }]);
    }
    if (value === undefined) continue;
    const [group, name] = field.path.split('.');
    document[group] = name ? { ...document[group], [name]: value } : value;
  }
  return document;
}

// save(options) sends the form, with a dry run's query and signal if it is one.
export function form({ sections, verb, back, save, saved, signal }) {
  const fields = sections.flatMap(([, group]) => group);
  const outlook = h('div.stack', { 'aria-live': 'polite' }, note('Fill in the form to see what would happen.'));
  const submit = h('button.button.primary', verb);
  const touched = new Set();
  let trial = new AbortController();
  let timer;

  // A fault goes beside the field with the longest path that it lies under.
  const ownerOf = (path) => fields.filter((f) => path === f.path || path.startsWith(`${f.path}.`) || path.startsWith(`${f.path}[`))
    .sort((a, b) => b.path.length - a.path.length)[0];

  function blame(faults) {
    for (const field of fields) {
      field.blame(touched.has(field.control) ? faults.filter((f) => ownerOf(f.field) === field).map((f) => f.message).join('; ') : '');
    }
  }
  function refuse(error) {
    if (error.name === 'AbortError') return;
    const faults = error.fields ?? [];
    blame(faults);
    const owners = faults.map((fault) => ownerOf(fault.field));
    put(outlook, owners.length && owners.every(Boolean)
      ? note(`Still to put right: ${[...new Set(owners.map((field) => field.path.split('.').pop()))].join(', ')}.`)
      : callout('bad', 'This cannot be saved', error.message));
  }
  function cancelTrial() {
    clearTimeout(timer);
    trial.abort();
    trial = new AbortController();
  }

  async function tryOut() {
    try {
      const { preview } = await save({ query: { dry_run: true }, signal: AbortSignal.any([signal, trial.signal]) });
      blame([]);
      put(outlook, previewOf(preview));
    } catch (error) {
      refuse(error);
    }
  }
  function oninput(event) {
    touched.add(event.target);
    cancelTrial();
    timer = setTimeout(tryOut, pauseMs);
  }
  async function onsubmit(event) {
    event.preventDefault();
    cancelTrial();
    fields.forEach((field) => touched.add(field.control));
    submit.disabled = true;
    try {
      saved(await save({}));
    } catch (error) {
      refuse(error);
      submit.disabled = false;
      (fields.find((field) => field.control.ariaInvalid)?.control ?? submit).focus();
    }
  }

  return h('form.columns.editor', { oninput, onsubmit, novalidate: true },
    h('div.stack', sections.map(([title, group]) => card(title, null, h('div.fields', group.map((field) => field.element))))),
    h('div.outlook', card('Preview', null, outlook, h('footer.actions', h('a.button', { href: back }, 'Cancel'), submit))));
}
