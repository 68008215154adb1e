// The families that instances can be made of.
import { list } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { link } from '../lib/routes.js';
import { mayEdit } from '../lib/session.js';
import { icon } from '../ui/icons.js';
import { badge, heading, mark } from '../ui/parts.js';
import { empty } from '../ui/states.js';

function tile({ name, description, options = {}, status }) {
  return h('article.card.family',
    h('div.named', mark(name), h('h2', name), status.rollout.state === 'halted' && badge('halted')),
    h('p.muted', description || 'No description.'),
    h('div.labels', Object.keys(options).map((option) => h('span.label', option))),
    h('footer',
      h('a', { href: link(['instances'], { family: name }) }, count(status.instances, 'instance')),
      mayEdit() && h('a.button', { href: link(['catalogue', name]), 'aria-label': `Create a ${name}` }, icon('plus'), 'Create')));
}

export async function cataloguePage(_, signal) {
  const families = await list('families', { signal });
  return h('div.page',
    heading('Catalogue', 'The kinds of service on offer.'),
    families.length
      ? h('div.tiles', families.map(tile))
      : h('div.card', empty('catalogue', 'No families', 'An admin adds one with “regent apply -f family.yaml”.')));
}
