// Creates and edits instances, with a form made from their family.
import { get, ifMatch, instanceApi, list, Problem } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { fullName } from '../../lib/format.js';
import { mergePatch } from '../../lib/json.js';
import { go, instanceLink, refFrom } from '../../lib/routes.js';
import { session } from '../../lib/session.js';
import { notify } from '../../ui/notices.js';
import { crumbs, heading } from '../../ui/parts.js';
import { collect, form } from './form.js';
import { identitySection, specSections } from './sections.js';

const getFamily = (name, signal) => get(`families/${encodeURIComponent(name)}`, { signal });
const fieldsOf = (sections) => sections.flatMap(([, fields]) => fields);
const invalid = (field, message) => new Problem(422, message, [{ field, message }]);

const opened = (verb) => (instance) => {
  notify(`${verb} ${instance.name}`);
  go(instanceLink(instance));
};

export async function createPage({ parts: [name] }, signal) {
  const [family, locations, tenants] = await Promise.all([getFamily(name, signal), list('locations', { signal }), list('tenants', { signal })]);
  const allowed = tenants.length === 1 && tenants[0].locations;
  const sections = [
    identitySection(locations.filter((l) => !allowed || allowed.includes(l.name)), tenants, session.identity.tenant ?? 'default'),
    ...specSections(family, {}),
  ];
  async function save(options) {
    const body = { ...collect(fieldsOf(sections)), family: name };
    if (!/^[a-z0-9]/.test(body.name ?? '')) throw invalid('name', 'a name is required, and starts with a lower-case letter or a digit');
    try {
      return await instanceApi(body).send('PUT', '', { ...options, body, headers: { 'If-None-Match': '*' } });
    } catch (error) {
      throw error.status === 412 ? invalid('name', `${fullName(body)} already exists`) : error;
    }
  }
  return h('div.page',
    crumbs(['Catalogue', '#/catalogue']),
    heading(`New ${name}`, family.description),
    form({ sections, verb: 'Create', back: '#/catalogue', save, saved: opened('Created'), signal }));
}

export async function editPage({ parts }, signal) {
  const api = instanceApi(refFrom(parts));
  const [instance, defaults, family] = await Promise.all([api.get('', { signal }), api.get('/defaults', { signal }), getFamily(parts[2], signal)]);
  for (const [name, schema] of Object.entries(family.options ?? {})) {
    if (Object.hasOwn(defaults, name)) schema.default = defaults[name];
  }
  const sections = specSections(family, instance);
  const fields = fieldsOf(sections);
  const before = new Map(fields.map((field) => [field, field.read()]));

  // Only what the user changed is sent, and only over the revision that they saw.
  async function save(options) {
    const changed = fields.filter((field) => field.changed());
    const groups = { options: {}, ports: {}, secrets: {} };
    const body = mergePatch({ ...groups, ...collect(changed, (field) => before.get(field)) }, { ...groups, ...collect(changed) });
    try {
      return await api.send('PATCH', '', { ...options, body, headers: ifMatch(instance.revision) });
    } catch (error) {
      if (error.status === 412) error.message = 'Someone has changed this instance since you opened the form. Reload the page to see it as it is now.';
      throw error;
    }
  }
  return h('div.page',
    crumbs(['Instances', '#/instances'], [instance.name, instanceLink(instance)]),
    heading(`Edit ${instance.name}`, fullName(instance)),
    form({ sections, verb: 'Save', back: instanceLink(instance), save, saved: opened('Saved'), signal }));
}
