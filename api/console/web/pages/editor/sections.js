// The fields that a family's instances have, in titled groups.
import { h } from '../../lib/dom.js';
import { field, menu, optionField, pairsField } from './fields.js';

export function identitySection(locations, tenants, tenant) {
  const describe = (l) => [l.name, `${l.name} (${l.engine}${l.healthy ? '' : ', unreachable'})`];
  return ['Instance', [
    field('name', 'Name', h('input', { autofocus: true }), { hint: 'Lower-case letters, digits and hyphens.' }),
    field('location', 'Location', menu(locations.map(describe)), { value: (locations.find((l) => l.healthy) ?? locations[0])?.name }),
    tenants.length > 1 && field('tenant', 'Tenant', menu(tenants.map((t) => t.name)), { value: tenant }),
  ].filter(Boolean)];
}

function secretFields(family, exists) {
  const declared = Object.entries(family.secrets ?? {}).map(([name, { description, generate }]) =>
    field(`secrets.${name}`, name, h('input', { type: 'password', placeholder: exists ? 'Unchanged' : generate && 'Generated for you' }),
      { hint: description, tag: !exists && !generate && 'required' }));
  const own = family.workload.env_secrets
    && pairsField('secrets', 'Your own secrets', 'One NAME=value to a line. Each becomes a variable; those left out are kept.');
  return [own, ...declared].filter(Boolean);
}

function operationFields(family, instance) {
  const ports = Object.keys(family.workload.ports ?? {}).map((name) =>
    field(`ports.${name}`, `Pinned ${name} port`, h('input', { inputmode: 'numeric', placeholder: 'Any free port' }), { value: instance.ports?.[name] }));
  return [
    field('updates', 'Changes that need a restart', menu([['', 'Are made at once'], ['manual', 'Wait until I restart it']]),
      { value: instance.updates === 'manual' ? 'manual' : '' }),
    family.idle && field('idle_timeout', 'Suspend when idle for', h('input', { placeholder: 'Never' }), { value: instance.idle_timeout, hint: 'Such as 30m or 2h.' }),
    ...ports,
    pairsField('labels', 'Labels', 'One key=value to a line.', instance.labels),
  ].filter(Boolean);
}

export function specSections(family, instance) {
  const exists = Boolean(instance.id);
  // What must be filled in comes first, and large fields last.
  const place = ([, schema]) => (schema.default === undefined ? 0 : 1 + Boolean(schema.multiline || ['array', 'object'].includes(schema.type)));
  const options = Object.entries(family.options ?? {}).sort((a, b) => place(a) - place(b));
  return [
    ['Options', options.map(([name, schema]) => optionField(name, schema, instance.options?.[name], exists))],
    ['Secrets', secretFields(family, exists)],
    ['Operation', operationFields(family, instance)],
  ].filter(([, fields]) => fields.length);
}
