import { connect } from "node:net";
import { messageOf } from "../core/errors.ts";
import type { AttemptSpec, AttemptUpdate, FromHost, HostHello, ToHost } from "../core/protocol/host.ts";
import { jsonLineWriter, onJsonLine } from "../system/json-stream.ts";
import type { Attempt } from "./attempt.ts";
import { watchLoad } from "./load.ts";
import { catalogueOf, resolveModel } from "./models.ts";
import type { HostPi } from "./pi.ts";
import { PiAttempt } from "./pi-attempt.ts";
import { RunnerAttempt } from "./runner-attempt.ts";

/** Carries out what the service asks, until the service goes away. */
export function serve(pi: HostPi, socketPath: string, hello: HostHello): void {
  const attempts = new Map<string, Attempt>();
  const socket = connect(socketPath);
  const send = jsonLineWriter<FromHost>(socket);
  const setBusy = watchLoad(send);

  async function start(spec: AttemptSpec): Promise<void> {
    const { run } = spec;
    const tell = (update: AttemptUpdate): void => {
      if (attempts.get(run) === attempt) send({ ...update, run });
    };
    const attempt: Attempt = new (spec.plan.runner ? RunnerAttempt : PiAttempt)(pi, spec, tell);
    attempts.set(run, attempt);
    setBusy(true);
    const stop = await attempt.run();
    attempts.delete(run);
    setBusy(attempts.size > 0);
    send({ type: "stopped", run, stop });
  }

  async function answer(order: ToHost & { type: "resolve" | "catalogue" }): Promise<void> {
    const found =
      order.type === "catalogue"
        ? catalogueOf(pi.runtime)
        : resolveModel(pi, order.model).catch((error) => ({ error: messageOf(error) }));
    send({ type: "resolved", ask: order.ask, answer: await found });
  }

  onJsonLine<ToHost>(socket, (order) => {
    if (order.type === "resolve" || order.type === "catalogue") void answer(order);
    else if (order.type === "start") void start(order.spec);
    else attempts.get(order.run)?.receive(order);
  });

  // The next service resumes these runs elsewhere, so they must not go on here. On SIGTERM Pi ends their commands.
  socket.on("error", () => {});
  socket.on("close", () => {
    for (const attempt of attempts.values()) attempt.receive({ type: "halt" });
    process.kill(process.pid, "SIGTERM");
    setTimeout(() => process.exit(1), 5000);
  });

  send(hello);
}
