// Pages are addressed after the #, so the server needs to know only one.

export function currentRoute() {
  const [path, search] = location.hash.replace(/^#\/?/, '').split('?');
  const [section = 'overview', ...parts] = path.split('/').filter(Boolean).map(decodeURIComponent);
  return { section, parts, query: Object.fromEntries(new URLSearchParams(search)) };
}

export function link(parts, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${parts.map(encodeURIComponent).join('/')}${search && `?${search}`}`;
}

export const instanceLink = (i, ...below) => link(['instances', i.tenant, i.location, i.family, i.name, ...below]);

export const refFrom = ([tenant, location, family, name]) => ({ tenant, location, family, name });

export function go(href) {
  location.hash = href;
}

// remember changes the address without drawing the page again.
export const remember = (href) => history.replaceState(null, '', href);
