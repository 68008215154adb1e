// Reads and compares JSON without rounding numbers such as 9007199254740993.

class Digits {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }

  toJSON() {
    return JSON.rawJSON(this.text);
  }
}

export const parseExact = (text) => JSON.parse(text, (_, value, context) =>
  (typeof value === 'number' && context && context.source !== String(value) ? new Digits(context.source) : value));

const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

// mergePatch gives the patch that turns one object into another.
export function mergePatch(from, to) {
  const patch = {};
  for (const key of new Set([...Object.keys(from), ...Object.keys(to)])) {
    if (JSON.stringify(from[key]) === JSON.stringify(to[key])) continue;
    patch[key] = isObject(from[key]) && isObject(to[key]) ? mergePatch(from[key], to[key]) : to[key] ?? null;
  }
  return patch;
}

// plain shows a value as people write it: a string bare, anything else as JSON.
export const plain = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
