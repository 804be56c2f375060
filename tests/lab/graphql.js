// Reads a JSON list of documents, and prints what graphql-js finds in each: its root fields as
// KIND:NAME, or null if it does not parse or its fragments do not resolve.
const graphql = require("graphql");

const SCHEMA = graphql.buildSchema("type Query { a: Int }");
const RULES = [graphql.ExecutableDefinitionsRule, graphql.UniqueFragmentNamesRule,
               graphql.KnownFragmentNamesRule, graphql.NoFragmentCyclesRule];

function rootFields(text) {
  let document;
  try {
    document = graphql.parse(text);
  } catch (error) {
    if (error instanceof graphql.GraphQLError) return null;
    throw error;
  }
  if (graphql.validate(SCHEMA, document, RULES).length) return null;

  const fields = new Set();
  const collect = (kind, node) => {
    for (const selection of node.selectionSet.selections) {
      const name = selection.name?.value;
      if (selection.kind === "Field")
        fields.add(`${name === "__typename" ? "query" : kind}:${name}`);
      else
        collect(kind, !name ? selection : document.definitions.find(
          (other) => other.kind === "FragmentDefinition" && other.name.value === name));
    }
  };
  for (const definition of document.definitions)
    if (definition.operation) collect(definition.operation, definition);
  return [...fields];
}

console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(rootFields)));
