import { useEffect, useState } from "preact/hooks";

const FILTER_KEYS = ["search", "project", "agent", "model", "standing", "need"] as const;
export type Filter = Partial<Record<(typeof FILTER_KEYS)[number], string>>;

/** What follows `#/` in the address: the view, and after `?` the filter. So a reload or a link shows the same. */
interface Address {
  route: string;
  filter: Filter;
}

function readAddress(): Address {
  const [route = "", query] = location.hash.slice(2).split(/\?(.*)/s);
  const given = new URLSearchParams(query);
  return {
    route,
    filter: Object.fromEntries(FILTER_KEYS.flatMap((key) => (given.get(key) ? [[key, given.get(key)]] : []))),
  };
}

/** A link to a view, by default with the current filter. */
export function linkTo(route: string, filter = readAddress().filter): string {
  const query = String(new URLSearchParams(Object.entries(filter).filter(([, value]) => value)));
  return `#/${route}${query && `?${query}`}`;
}

export function useAddress(): Address & { setFilter(filter: Filter): void } {
  const [address, setAddress] = useState(readAddress);
  useEffect(() => addEventListener("hashchange", () => setAddress(readAddress())), []);
  const setFilter = (filter: Filter): void => {
    // Each letter of a search would otherwise be a step in the history.
    history.replaceState(null, "", linkTo(address.route, filter));
    setAddress(readAddress());
  };
  return { ...address, setFilter };
}
