// Signs in, and shows the page that the address names.
import { get } from './lib/api.js';
import { currentRoute } from './lib/routes.js';
import { session, onSignOut } from './lib/session.js';
import { cataloguePage } from './pages/catalogue.js';
import { createPage, editPage } from './pages/editor/page.js';
import { instancePage } from './pages/instance/page.js';
import { instancesPage } from './pages/instances.js';
import { overviewPage } from './pages/overview/page.js';
import { signInPage } from './pages/sign-in.js';
import { shell } from './ui/shell.js';
import { failure, loading } from './ui/states.js';

const app = document.getElementById('app');
let frame = null;
let leave = new AbortController();

function pageFor({ section, parts }) {
  if (section === 'overview') return overviewPage;
  if (section === 'catalogue') return parts.length ? createPage : cataloguePage;
  if (section === 'instances' && parts.length === 0) return instancesPage;
  if (section === 'instances' && parts.length >= 4) return parts[4] === 'edit' ? editPage : instancePage;
  return () => Promise.reject(new Error('The console has no such page.'));
}

// A page is an async function of its route and of a signal that tells it to stop.
async function show() {
  leave.abort();
  leave = new AbortController();
  const { signal } = leave;
  if (!session.token) {
    frame = null;
    app.replaceChildren(signInPage(show));
    app.querySelector('input').focus();
    return;
  }
  const slow = setTimeout(() => (frame?.main ?? app).replaceChildren(loading()), 200);
  try {
    session.identity ??= await get('whoami', { signal });
    if (!frame) {
      frame = shell();
      app.replaceChildren(frame.element);
    }
    const route = currentRoute();
    frame.select(route.section);
    const page = await pageFor(route)(route, signal);
    if (!signal.aborted) frame.display(page);
  } catch (error) {
    if (!signal.aborted) (frame?.main ?? app).replaceChildren(failure(error, show));
  } finally {
    clearTimeout(slow);
  }
}

onSignOut(show);
addEventListener('hashchange', show);
show();
