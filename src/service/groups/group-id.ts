import { hash } from "node:crypto";

/** A group's id follows from its project and its name, or its request's key, so it is the same after the store is rebuilt. */
export function groupIdOf(origin: string, nameOrKey: string): string {
  return hash("sha256", `${origin}\0${nameOrKey}`).slice(0, 12);
}
