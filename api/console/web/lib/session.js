// Holds the token. It lives in this tab only and is never a cookie, so no other site can ride on it.

const key = 'regent.token';
let signedOut = () => {};

export const session = { token: sessionStorage.getItem(key), identity: null, farewell: '' };

export function signIn(token, identity) {
  sessionStorage.setItem(key, token);
  Object.assign(session, { token, identity, farewell: '' });
}

export function signOut(farewell = '') {
  sessionStorage.removeItem(key);
  Object.assign(session, { token: null, identity: null, farewell });
  signedOut();
}

export function onSignOut(listener) {
  signedOut = listener;
}

export const isAdmin = () => session.identity?.role === 'admin';
export const mayEdit = () => isAdmin() || session.identity?.role === 'editor';
