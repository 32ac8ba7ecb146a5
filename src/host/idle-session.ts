import { ChildProcess } from "node:child_process";
import { type Extension, ExtensionRunner, type ExtensionRuntime } from "@earendil-works/pi-coding-agent";

/**
 * Keeps the extensions in the host's own session out of the project that Pi may have started in, by moving them to
 * `folder`. Pi tells no extension about the others, so this also notes them. The returned function gives them, or
 * undefined if that has not worked.
 */
export function moveIdleSession(folder: string): () => Extension[] | undefined {
  const startedIn = process.cwd();

  // `pi.exec` is bound to the folder that Pi started in, and calls the runtime's `assertActive` just before it spawns.
  let isCalling = false;
  const spawn = Reflect.get(ChildProcess.prototype, "spawn");
  Reflect.set(ChildProcess.prototype, "spawn", function (this: ChildProcess, options: { cwd?: string }) {
    return spawn.call(this, isCalling && options.cwd === startedIn ? { ...options, cwd: folder } : options);
  });

  const { prototype } = ExtensionRunner;
  const { bindCore } = prototype;
  let extensions: Extension[] | undefined;
  prototype.bindCore = function (this: ExtensionRunner, ...args) {
    prototype.bindCore = bindCore;
    // By now the extensions have loaded, for which they may need the project's files.
    process.chdir(folder);
    extensions = Reflect.get(this, "extensions");
    Reflect.set(this, "cwd", folder);
    const runtime: ExtensionRuntime = Reflect.get(this, "runtime");
    const { assertActive } = runtime;
    runtime.assertActive = () => {
      assertActive();
      isCalling = true;
      queueMicrotask(() => (isCalling = false));
    };
    return bindCore.apply(this, args);
  };
  return () => extensions;
}
