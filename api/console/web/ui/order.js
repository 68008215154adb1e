// Gives an order that the user may have to confirm, and tells how it went.
import { h } from '../lib/dom.js';
import { notify, notifyFailure } from './notices.js';

function confirmed({ title, body, verb, danger }) {
  const answer = (value) => () => dialog.close(value);
  const dialog = h('dialog', { 'aria-labelledby': 'question' },
    h('h2', { id: 'question' }, title),
    h('div.stack', typeof body === 'string' ? h('p', body) : body),
    h('div.actions',
      h('button.button', { autofocus: true, onclick: answer('') }, 'Cancel'),
      h(`button.button.${danger ? 'danger' : 'primary'}`, { onclick: answer('yes') }, verb)));
  addEventListener('hashchange', answer(''), { once: true });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener('close', () => {
      dialog.remove();
      resolve(dialog.returnValue === 'yes');
    });
  });
}

// order resolves to whether run was called and succeeded.
export async function order({ ask, run, done }) {
  if (ask && !(await confirmed(ask))) return false;
  try {
    await run();
    notify(done);
    return true;
  } catch (error) {
    if (error.status === 412) error.message = 'Nothing was done, since it changed after it was shown. Check it and try again.';
    notifyFailure(error);
    return false;
  }
}
