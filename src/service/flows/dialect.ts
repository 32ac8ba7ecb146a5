/*
 * What a script sees. These functions run inside the isolate, from their source text, so they can use nothing from
 * outside themselves.
 */

/** What a script asks of the service. */
export type Request =
  | { type: "step"; prompt: unknown; options: Options; isWhole: boolean }
  | { type: "apply"; runs: unknown[]; settings: unknown }
  | { type: "load"; reference: unknown }
  | { type: "phase" | "log" | "warning"; text: string };

type Options = Record<string, unknown>;
type Stage = (last: unknown, item: unknown, index: number) => unknown;

/** `body` is the script without its `export`. */
export interface Loaded {
  name: string;
  body: string;
}

export interface StepReply {
  id: string;
  outputTokens: number;
  value: unknown;
}

/** Gives an error's text, with the line of the script that it came from. */
export function describeError(error: unknown): string {
  const line = /<input>:(\d+)/.exec(String(Object(error).stack))?.[1];
  const text = error instanceof Error ? String(error).replace(/^Error: /, "") : (JSON.stringify(error) ?? "undefined");
  return line ? `line ${line}: ${text}` : text;
}

/** Compiles each script, which finds its syntax errors, and runs it only as far as its `meta`. */
export function readMetas(bodies: string[], describe: typeof describeError): Promise<object[]> {
  // biome-ignore lint/security/noGlobalEval: this is inside the isolate.
  const compile = globalThis.eval;
  const read = async (body: string): Promise<object> => ({ meta: await compile(`(async () => {${body}\n})`)() });
  return Promise.all(bodies.map((body) => read(body).catch((error) => ({ error: describe(error) }))));
}

export async function runScript(
  host: (request: Request) => Promise<unknown>,
  main: Loaded,
  mainArgs: unknown,
  describe: typeof describeError,
): Promise<unknown> {
  // biome-ignore lint/security/noGlobalEval: this is inside the isolate.
  const compile = globalThis.eval;
  const refusals = new WeakSet<object>();
  const idsByLabel = new Map<unknown, string>();
  let outputTokens = 0;
  let notesLeft = 20_000;

  /** The error is made before the wait, so that it has the line of the call. */
  async function ask<Reply>(request: Request): Promise<Reply> {
    const refusal = new Error();
    refusals.add(refusal);
    return (await host(request).catch(({ message }) => Promise.reject(Object.assign(refusal, { message })))) as Reply;
  }

  function note(type: "phase" | "log" | "warning", ...parts: unknown[]): void {
    const shown = (part: unknown): string => (Object(part) === part && JSON.stringify(part)) || String(part);
    if (notesLeft-- > 0) void host({ type, text: parts.map(shown).join(" ").slice(0, 2000) });
  }

  const idOf = (run: unknown): unknown => (run ? (Object(run).id ?? idsByLabel.get(run) ?? run) : undefined);

  async function step(prompt: unknown, given: Options, isWhole: boolean): Promise<unknown> {
    const after = given.after ? [given.after].flat().map(idOf) : undefined;
    const options = { ...given, after, base: idOf(given.base), resume: idOf(given.resume) };
    const reply = await ask<StepReply>({ type: "step", prompt, options, isWhole });
    outputTokens += reply.outputTokens;
    if (given.label) idsByLabel.set(given.label, reply.id);
    return reply.value;
  }

  /** A throw makes one entry null. The flow is warned of it, because its result would silently lack that entry. */
  function each(name: string, items: unknown, work: (item: unknown, index: number) => unknown): Promise<unknown[]> {
    if (!Array.isArray(items)) throw new TypeError(`${name}() takes a list first.`);
    const orNull = async (item: unknown, index: number): Promise<unknown> => {
      try {
        return await work(item, index);
      } catch (error) {
        if (!refusals.has(error as object)) note("warning", `An entry of ${name}() is null, from ${describe(error)}`);
        return null;
      }
    };
    return Promise.all(Array.from(items, orNull));
  }

  const parallel = (thunks: unknown): Promise<unknown[]> =>
    each("parallel", thunks, (thunk) => (typeof thunk === "function" ? thunk() : thunk));

  function pipeline(items: unknown, ...stages: Stage[]): Promise<unknown[]> {
    if (stages.some((stage) => typeof stage !== "function"))
      throw new TypeError("pipeline() takes a function for each stage.");
    return each("pipeline", items, async (item, index) => {
      let last = await item;
      for (const stage of stages) if (last !== null) last = await stage(last, item, index);
      return last;
    });
  }

  async function workflow(reference: unknown, args: unknown): Promise<unknown> {
    const inner = await ask<Loaded>({ type: "load", reference: Object(reference).scriptPath ?? reference });
    const failure = new Error();
    return await run(inner, args).catch((error) => {
      throw Object.assign(failure, { message: `In ${inner.name}, ${describe(error)}` });
    });
  }

  async function run(script: Loaded, args: unknown): Promise<unknown> {
    const isInner = script !== main;
    const titled = (title: unknown): string => (isInner ? `${script.name}: ${title}` : String(title));
    let current = isInner ? script.name : undefined;
    const inPhase = (options?: Options): Options => ({
      ...options,
      phase: options?.phase ? titled(options.phase) : current,
    });
    const log = (...parts: unknown[]): void => note("log", ...parts);
    const globals = {
      ...{ args, parallel, pipeline, log },
      agent: (prompt: unknown, options?: Options) => step(prompt, inPhase(options), false),
      phase(title: unknown) {
        current = titled(title);
        note("phase", current);
      },
      workflow: isInner ? () => Promise.reject(new Error("workflow() goes one level deep.")) : workflow,
      budget: { total: null, spent: () => outputTokens, remaining: () => Infinity },
      console: { log, info: log, warn: log, error: log, debug: log },
      deputy: {
        run: (prompt: unknown, options?: Options) => step(prompt, inPhase(options), true),
        apply: (runs: unknown, settings: unknown) =>
          ask({ type: "apply", runs: [runs].flat().filter(Boolean).map(idOf), settings }),
      },
    };
    // The body is a function of its own, so that it may declare these names again. It starts on line 1.
    return await compile(`(({ ${Object.keys(globals)} }) => async () => {${script.body}\n})`)(globals)();
  }

  return await run(main, mainArgs).catch((error) => Promise.reject(new Error(describe(error))));
}
