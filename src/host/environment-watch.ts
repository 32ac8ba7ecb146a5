/**
 * Notes which variables are read until the returned function is called. A provider can take its key from any variable,
 * so this is the only way to know which callers may share a host.
 */
export function watchEnvironment(): () => string[] {
  const real = process.env;
  const read = new Set<string>();
  // Spawning copies the environment by listing its keys and reading each once. Those reads do not count.
  let beingCopied = new Set<string | symbol>();

  process.env = new Proxy(real, {
    get(target, name) {
      if (typeof name === "string" && !beingCopied.has(name)) read.add(name);
      beingCopied.delete(name);
      return Reflect.get(target, name);
    },
    set: (target, name, value) => Reflect.set(target, name, value),
    ownKeys(target) {
      const names = Reflect.ownKeys(target);
      beingCopied = new Set(names);
      queueMicrotask(() => beingCopied.clear());
      return names;
    },
  });

  return () => {
    process.env = real;
    return [...read];
  };
}
