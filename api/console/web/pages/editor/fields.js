// Form fields. Each is named by the path that the API uses for it in errors.
import { h } from '../../lib/dom.js';
import { sentence } from '../../lib/format.js';
import { parseExact, plain } from '../../lib/json.js';
import { inferTypes } from './types.js';

// field's read turns its text into a value, or undefined for none. It may throw.
export function field(path, title, control, { hint, tag, value = '', read = (text) => text || undefined } = {}) {
  const id = `field-${path}`;
  const fault = h('p.fault', { id: `${id}-fault` });
  Object.assign(control, { id, name: path, value, spellcheck: false });
  control.setAttribute('autocomplete', control.type === 'password' ? 'new-password' : 'off');
  control.setAttribute('autocapitalize', 'off');
  control.setAttribute('aria-describedby', `${id}-fault ${id}-hint`);
  const initial = control.value;
  return {
    path,
    control,
    element: h('div.field',
      h('label', { for: id }, title, tag && h('span.label', tag)), control, fault, h('p.hint', { id: `${id}-hint` }, hint)),
    read: () => read(control.value),
    changed: () => control.value !== initial,
    blame(message) {
      fault.textContent = message && sentence(message);
      control.ariaInvalid = message ? 'true' : null;
    },
  };
}

// A choice is a value, or [value, text].
export const menu = (choices) => h('select', choices.map((choice) => {
  const [value, text = value] = [choice].flat();
  return h('option', { value }, text);
}));

function readJson(text) {
  try {
    return text.trim() ? parseExact(text) : undefined;
  } catch {
    throw new Error('this is not valid JSON');
  }
}

// readNumber leaves any other text for the family to convert or refuse.
const readNumber = (text) => (/^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text) ? parseExact(text) : text || undefined);

function bounds({ minimum, maximum }) {
  if (minimum !== undefined && maximum !== undefined) return `From ${minimum} to ${maximum}.`;
  return minimum !== undefined ? `At least ${minimum}.` : maximum !== undefined && `At most ${maximum}.`;
}

// optionField makes the field for an option's JSON Schema. Scalars are sent as
// text, which the family converts, so no number is rounded on its way.
export function optionField(name, schema, value, exists) {
  const fallback = schema.default === undefined ? undefined : plain(schema.default);
  const types = inferTypes(schema);
  const choices = schema.enum?.map(plain) ?? (types.join() === 'boolean' && ['true', 'false']);
  const mustParse = !choices && !types.includes('string');
  const structured = mustParse && types.some((type) => ['array', 'object'].includes(type));
  let control = h('input', { placeholder: fallback, inputmode: schema.type === 'integer' && schema.minimum >= 0 && 'numeric' });
  if (choices) control = menu([['', fallback === undefined ? 'Choose…' : `Default (${fallback})`], ...choices]);
  else if (structured || schema.multiline) control = h('textarea', { rows: 3, placeholder: fallback });
  control.disabled = Boolean(exists && schema.immutable);
  return field(`options.${name}`, name, control, {
    hint: [schema.description, bounds(schema), structured && `Write a JSON ${types.join(' or ')}.`].filter(Boolean).join(' '),
    tag: [fallback === undefined && 'required', schema.immutable && 'fixed at creation'].filter(Boolean).join(', '),
    value: value === undefined ? '' : structured ? JSON.stringify(value) : plain(value),
    // Without a type keyword, the schema would accept a number's text as a string.
    ...(mustParse && !schema.type && types.includes('number') && { read: readNumber }),
    ...(structured && { read: readJson }),
  });
}

// pairsField holds a map as one key=value to a line.
export function pairsField(path, title, hint, pairs = {}) {
  function read(text) {
    const entries = text.split('\n').filter((line) => line.trim()).map((line) => {
      const at = line.indexOf('=');
      if (at < 0) throw new Error('write each line as key=value');
      return [line.slice(0, at).trim(), line.slice(at + 1)];
    });
    return Object.fromEntries(entries);
  }
  const value = Object.entries(pairs).map((pair) => pair.join('=')).join('\n');
  return field(path, title, h('textarea', { rows: 2, placeholder: 'key=value' }), { hint, value, read });
}
