// Infers the types that an option's JSON Schema describes, as family.InferTypes does for the CLI.

const impliedBy = {
  string: ['minLength', 'maxLength', 'pattern', 'format'],
  number: ['minimum', 'maximum', 'exclusiveMinimum', 'exclusiveMaximum', 'multipleOf'],
  array: ['items', 'prefixItems', 'contains', 'minItems', 'maxItems', 'uniqueItems'],
  object: ['properties', 'patternProperties', 'additionalProperties', 'propertyNames', 'required', 'minProperties', 'maxProperties'],
};

function getValueType(value) {
  const parsed = JSON.parse(JSON.stringify(value)); // An exact number is an object until it is encoded.
  return parsed === null ? 'null' : Array.isArray(parsed) ? 'array' : typeof parsed;
}

// resolveReference returns undefined for a $ref that is not a JSON pointer into root.
const resolveReference = (root, ref) => (/^#(\/|$)/.test(ref)
  ? decodeURIComponent(ref).split('/').slice(1).reduce((node, key) => node?.[key.replaceAll('~1', '/').replaceAll('~0', '~')], root)
  : undefined);

export function inferTypes(root) {
  const types = new Set();
  const schemas = new Set([root]);
  for (const schema of schemas) {
    const declared = schema.type ?? (schema.const === undefined ? schema.enum : [schema.const])?.map(getValueType);
    const implied = Object.keys(impliedBy).filter((type) => impliedBy[type].some((keyword) => schema[keyword] !== undefined));
    [declared ?? implied].flat().forEach((type) => types.add(type));
    if (declared) continue;
    [resolveReference(root, schema.$ref), schema.then, schema.else, schema.allOf, schema.anyOf, schema.oneOf]
      .flat().filter(Boolean).forEach((branch) => schemas.add(branch));
  }
  types.delete('null');
  return [...types];
}
