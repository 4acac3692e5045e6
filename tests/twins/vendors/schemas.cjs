// Prints the TypeScript types of Slack's and Stripe's clients as JSON Schema. Run it where the packages are installed,
// with the names of Slack's methods (chat.postMessage) and of Stripe's objects (PaymentIntent) as its arguments.
const path = require("path");
const ts = require(path.resolve("node_modules/typescript"));

const SLACK = path.resolve("node_modules/@slack/web-api/dist/index.d.ts");
const STRIPE = path.resolve("node_modules/stripe/esm/stripe.esm.node.d.ts");
const program = ts.createProgram([SLACK, STRIPE], { strict: true, types: [], module: ts.ModuleKind.Node16 });
const checker = program.getTypeChecker();
const definitions = {};

function exported(module, name) {
  const symbol = checker.getExportsOfModule(module).find((candidate) => candidate.name === name);
  return symbol && symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
}

function moduleAt(file) {
  return checker.getSymbolAtLocation(program.getSourceFile(file));
}

function slackType(name) {
  const symbol = exported(moduleAt(SLACK), name);
  return symbol && checker.getDeclaredTypeOfSymbol(symbol);
}

function stripeType(name) {
  return checker.getDeclaredTypeOfSymbol(exported(exported(moduleAt(STRIPE), "Stripe"), name));
}

function alternatives(type) {
  return type.isUnion() ? type.types.filter((member) => !(member.flags & ts.TypeFlags.Undefined)) : [type];
}

function schema(type) {
  const flags = ts.TypeFlags;
  if (type.flags & (flags.Any | flags.Unknown)) return true;
  if (type.flags & (flags.Never | flags.Undefined | flags.Void)) return false;
  if (type.flags & flags.Null) return { type: "null" };
  if (type.isUnion()) return unionSchema(alternatives(type).map(schema));
  if (type.aliasSymbol?.name === "Decimal") return { type: "string" }; // The client parses it from text.
  // The client ends each enum with a branded string, for values of the future. A twin may give none.
  if (type.isIntersection() && type.types.some((part) => part.flags & flags.StringLike)) return false;
  if (type.isLiteral()) return { const: type.value };
  if (type.flags & flags.StringLike) return { type: "string" };
  if (type.flags & flags.NumberLike) return { type: "number" };
  if (type.flags & flags.BooleanLike) return { type: "boolean" };
  if (checker.isArrayType(type)) return { type: "array", items: schema(checker.getTypeArguments(type)[0]) };
  if (checker.isTupleType(type)) return { type: "array" };
  if (!(type.id in definitions)) {
    definitions[type.id] = true; // A type may refer to itself.
    definitions[type.id] = objectSchema(type);
  }
  return { $ref: `#/$defs/${type.id}` };
}

function unionSchema(schemas) {
  if (schemas.length === 1) return schemas[0];
  return schemas.every((one) => one.const) ? { enum: schemas.map((one) => one.const) } : { anyOf: schemas };
}

function objectSchema(type) {
  const fields = type.getProperties();
  const others = type.getStringIndexType();
  return {
    type: "object",
    properties: Object.fromEntries(fields.map((field) => [field.name, schema(checker.getTypeOfSymbol(field))])),
    required: fields.filter((field) => !(field.flags & ts.SymbolFlags.Optional)).map((field) => field.name),
    additionalProperties: others ? schema(others) : fields.length === 0,
  };
}

function slackMethod(name) {
  let type = slackType("WebClient");
  for (const part of name.split(".")) {
    const field = type.getProperty(part);
    if (!field) return retiredMethod(name);
    type = checker.getTypeOfSymbol(field);
  }
  const [call] = type.getCallSignatures();
  const options = alternatives(checker.getTypeOfSymbol(call.parameters[0]));
  return {
    arguments: [...new Set(options.flatMap((option) => option.getProperties().map((field) => field.name)))],
    response: schema(checker.getAwaitedType(call.getReturnType())),
  };
}

// The client no longer has such a method, but still has the type of its response.
function retiredMethod(name) {
  const words = name.split(".").map((word) => word[0].toUpperCase() + word.slice(1));
  const response = slackType(`${words.join("")}Response`);
  return { arguments: [], response: response ? schema(response) : false };
}

const types = { KnownBlock: schema(slackType("KnownBlock")) };
for (const name of process.argv.slice(2)) {
  types[name] = name.includes(".") ? slackMethod(name) : schema(stripeType(name));
}
console.log(JSON.stringify({ types, $defs: definitions }));
