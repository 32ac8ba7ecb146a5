/** Calls `work` for every item, so many at a time. */
export async function inParallel<T>(
  items: T[],
  width: number,
  work: (item: T, place: number) => Promise<void>,
): Promise<void> {
  const queue = items.entries();
  const lane = async (): Promise<void> => {
    for (const [place, item] of queue) await work(item, place);
  };
  await Promise.all(Array.from({ length: Math.min(width, items.length) }, lane));
}
