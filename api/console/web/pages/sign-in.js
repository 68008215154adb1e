// Asks for a token.
import { getOnce } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { sentence } from '../lib/format.js';
import { session, signIn } from '../lib/session.js';
import { brand } from '../ui/shell.js';

export function signInPage(done) {
  document.title = 'Sign in · Regent';
  const input = h('input', { id: 'token', type: 'password', required: true, autocomplete: 'off', 'aria-describedby': 'fault' });
  const fault = h('p.fault', { id: 'fault', role: 'alert' }, session.farewell);
  async function submit(event) {
    event.preventDefault();
    const token = input.value.trim();
    try {
      signIn(token, await getOnce('whoami', { token }));
      done();
    } catch (error) {
      input.ariaInvalid = 'true';
      fault.textContent = error.status === 401 ? 'That token is not valid.' : sentence(error.message);
    }
  }
  return h('main.sign-in', h('form.card', { onsubmit: submit },
    brand(),
    h('div', h('h1', 'Sign in'), h('p.muted', 'Create and look after your team’s services.')),
    h('div.field', h('label', { for: 'token' }, 'Token'), input, fault),
    h('button.button.primary', 'Sign in'),
    h('p.hint', 'An admin can make you one with ', h('code', 'regent tokens create'),
      '. The first is in ', h('code', 'admin.token'), ', in the controller’s data folder.')));
}
