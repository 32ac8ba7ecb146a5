// The caller in the benchmark: a program that starts many runs through the built library.
import type * as library from "../src/client/index.ts";

const { connect }: typeof library = await import(new URL("../dist/index.js", import.meta.url).href);
const deputy = connect();
const tasks = Array.from({ length: Number(process.argv[2]) }, (_, index) => `Read note.txt twice (${index}).`);
const runs = await Promise.all(tasks.map((task) => deputy.run({ task, agent: "explorer" })));
console.log(runs.map((run) => (run.state === "ended" && run.outcome === "done" ? run.text : "unfinished")).join("\n"));
