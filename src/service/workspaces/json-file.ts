import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

/** A value that is stored in a JSON file, so that it survives a crash. */
export class JsonFile<T> {
  readonly #path: string;

  constructor(path: string) {
    this.#path = path;
  }

  get(): T | undefined {
    return existsSync(this.#path) ? JSON.parse(readFileSync(this.#path, "utf8")) : undefined;
  }

  set(value: T): T {
    mkdirSync(dirname(this.#path), { recursive: true });
    writeFileSync(`${this.#path}.tmp`, JSON.stringify(value));
    renameSync(`${this.#path}.tmp`, this.#path);
    return value;
  }
}
