import { DeputyError } from "../../core/errors.ts";

/** The places of a group's members, each after those of the members that it names in `after`. */
export function orderOf(members: { name?: string; after?: string[] }[]): number[] {
  const places = new Map<string | undefined, number>();
  for (const [place, { name }] of members.entries()) {
    if (name && places.has(name)) throw new DeputyError(`Two tasks are named "${name}". Rename one.`);
    // A run that is submitted alone can come after an older run of its own name.
    if (members.length > 1) places.set(name, place);
  }

  const ordered = new Set<number>();
  const visit = (place: number | undefined, path: number[]): void => {
    if (place === undefined || ordered.has(place)) return;
    if (path.includes(place)) throw new DeputyError(`"${members[place]?.name}" would wait for itself. Correct after.`);
    for (const earlier of members[place]?.after ?? []) visit(places.get(earlier), [...path, place]);
    ordered.add(place);
  };
  for (const place of members.keys()) visit(place, []);
  return [...ordered];
}
