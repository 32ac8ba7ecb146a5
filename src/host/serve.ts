import { connect } from "node:net";
import { messageOf } from "../core/errors.ts";
import type { WorkerEvent } from "../core/events.ts";
import type { AttemptSpec, FromHost, HostHello, ModelAnswer, ToHost } from "../core/host-protocol.ts";
import { jsonLineWriter, onJsonLine } from "../core/json-lines.ts";
import { Attempt } from "./attempt.ts";
import { watchLoad } from "./load.ts";
import { resolveModel } from "./models.ts";
import type { HostPi } from "./pi.ts";

/** Carries out what the service asks, until the service goes away. */
export function serve(pi: HostPi, socketPath: string, hello: HostHello): void {
  const attempts = new Map<string, Attempt>();
  const socket = connect(socketPath);
  const send = jsonLineWriter<FromHost>(socket);
  const setBusy = watchLoad((saturated) => send({ type: "load", saturated }));

  async function start(run: string, spec: AttemptSpec): Promise<void> {
    const emit = (event: WorkerEvent): void => {
      if (attempts.get(run) === attempt) send({ type: "event", run, event });
    };
    const attempt: Attempt = new Attempt(spec, emit);
    attempts.set(run, attempt);
    setBusy(true);
    const stop = await attempt.run(pi);
    attempts.delete(run);
    setBusy(attempts.size > 0);
    send({ type: "stopped", run, stop });
  }

  function answer(model: string | undefined): ModelAnswer {
    try {
      return resolveModel(pi, model);
    } catch (error) {
      return { error: messageOf(error) };
    }
  }

  onJsonLine<ToHost>(socket, (order) => {
    if (order.type === "resolve") send({ type: "resolved", ask: order.ask, answer: answer(order.model) });
    else if (order.type === "start") void start(order.run, order.spec);
    else if (order.type === "steer") attempts.get(order.run)?.steer(order.message, order.now);
    else attempts.get(order.run)?.[order.type]();
  });

  // The next service resumes these runs elsewhere, so they must not go on here. On SIGTERM Pi ends their commands.
  socket.on("error", () => {});
  socket.on("close", () => {
    for (const attempt of attempts.values()) attempt.halt();
    process.kill(process.pid, "SIGTERM");
    setTimeout(() => process.exit(1), 5000);
  });

  send(hello);
}
