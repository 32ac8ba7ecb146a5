/** A model's name without what people spell in several ways: case, separators and a date at the end. */
const spellingOf = (name: string): string =>
  name
    .toLowerCase()
    .replace(/[-_.:/]+/g, "-")
    .replace(/-20\d\d-?\d\d-?\d\d$/, "");

const providerOf = (model: string): string => model.split("/")[0]?.toLowerCase() ?? "";
const idOf = (model: string): string => model.slice(model.indexOf("/") + 1);

/** Keeps the models that pass each test in turn, but skips a test that none passes. */
function narrow(models: string[], tests: ((model: string) => boolean)[]): string[] {
  return tests.reduce((left, test) => (left.some(test) ? left.filter(test) : left), models);
}

const ofProvider = (provider: string | undefined) => (model: string) => providerOf(model) === provider?.toLowerCase();

/** The model that pi-subagents would take a name for, if there is just one. `provider` decides only for a bare id. */
export function pickBySpelling(name: string, models: string[], provider: string | undefined): string | undefined {
  // `anthropic/x` must not reach a gateway whose id for the model is `anthropic/x`.
  const spellings = (model: string): string[] => (idOf(model).includes("/") ? [model] : [model, idOf(model)]);
  const matching = models.filter((model) => spellings(model).some((one) => spellingOf(one) === spellingOf(name)));
  const best = narrow(matching, [(model) => model === name, ofProvider(provider), (model) => idOf(model) === name]);
  const plainest = best.toSorted((a, b) => a.length - b.length)[0];
  return new Set(best.map(providerOf)).size === 1 ? plainest : undefined;
}

/** The newest plain model of one of Claude's families, at `provider` or else at the provider of `callersModel`. */
export function pickOfFamily(
  family: string,
  models: string[],
  callersModel = "",
  provider?: string,
): string | undefined {
  const pattern = new RegExp(`/(?:[~a-z._-]*claude([-_.\\d]*))?${family}(?![a-z])(.*)$`, "i");
  const versionOf = (model: string): string =>
    (pattern.exec(model)?.slice(1).join("-") ?? "").replace(/v\d.*|20\d\d.*|\D+/g, " ").trim();
  const members = narrow(
    models.filter((model) => pattern.test(model)),
    [
      ofProvider(provider),
      ofProvider(providerOf(callersModel)),
      (model) => !/[a-z]/i.test(pattern.exec(model)?.[2]?.replace(/latest|v\d/gi, "") ?? ""),
      // Bedrock's ids start with a region, and the caller's is the one that is known to work.
      (model) => model.startsWith(callersModel.replace(/(?<=claude).*/, "")),
    ],
  );
  const newest = members
    .map(versionOf)
    .sort(new Intl.Collator("en", { numeric: true }).compare)
    .at(-1);
  const tests = [(model: string) => versionOf(model) === newest, ofProvider("anthropic")];
  return narrow(members, [...tests, (model) => !/\d{8}$/.test(model)])
    .sort()
    .at(-1);
}
