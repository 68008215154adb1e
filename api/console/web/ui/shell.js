// The navigation around every page.
import { h } from '../lib/dom.js';
import { sentence } from '../lib/format.js';
import { session, signOut } from '../lib/session.js';
import { icon } from './icons.js';

const themeKey = 'regent.theme';
const root = document.documentElement;
root.dataset.theme = localStorage.getItem(themeKey) ?? '';

function switchTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const other = (root.dataset.theme || system) === 'dark' ? 'light' : 'dark';
  root.dataset.theme = other === system ? '' : other;
  localStorage.setItem(themeKey, root.dataset.theme);
}

export const brand = () => h('span.brand', h('img', { src: 'console/logo.svg', alt: '' }), 'Regent');

const tool = (name, symbol, onclick) => h('button.tool', { 'aria-label': name, title: name, onclick }, icon(symbol));

export function shell() {
  const { name, role, tenant } = session.identity;
  const main = h('main', { tabindex: -1 });
  const links = ['overview', 'instances', 'catalogue'].map((section) =>
    h('a', { href: `#/${section}`, 'data-section': section }, icon(section), sentence(section)));
  const element = h('div.shell',
    h('button.button.skip', { onclick: () => main.focus() }, 'Skip to the page'),
    h('aside.side',
      brand(),
      h('nav', { 'aria-label': 'Main' }, links),
      h('div.account',
        h('div.who', h('strong', name), h('span', `${role} · ${role === 'admin' ? 'all tenants' : tenant}`)),
        tool('Switch between light and dark', 'theme', switchTheme),
        tool('Sign out', 'leave', () => signOut()))),
    main);
  return {
    element,
    main,
    select(section) {
      for (const a of links) a.ariaCurrent = a.dataset.section === section ? 'page' : null;
    },
    display(page) {
      main.replaceChildren(page);
      scrollTo(0, 0);
      (main.querySelector('[autofocus]') ?? main).focus({ preventScroll: true });
    },
  };
}
