// SPDX-License-Identifier: MIT

// Makes a transport of what each broker does in its own way. The checks of a
// call, and stopping everything on `close`, are the same for all.

import { setMaxListeners } from "node:events";
import type { Envelope } from "../envelope.ts";
import type { Sender, Transport } from "./contract.ts";
import {
  deadLettersIn,
  type LetterStore,
  type WithStore,
} from "./dead-letters.ts";
import {
  checked,
  checkedName,
  checkName,
  checkOptionalFunctions,
  checkOwnOptions,
  type Named,
  seal,
  wrong,
} from "./options.ts";
import { Receiver } from "./receiver.ts";

export interface Driver<Name> {
  /** As an error names it, such as "RabbitMQ". */
  kind: string;
  send(topic: string, envelope: Envelope): Promise<void>;
  sendCopy: Sender["sendCopy"];
  publish?(exchange: string, key: string, envelope: Envelope): Promise<void>;
  /** `name` is the subscription as it was given, for the broker's own options. */
  receive<T>(receiver: Receiver<T>, name: Name): Promise<void>;
  letters(of: Named, name: Name): LetterStore;
  /** Called once, when every receiver and every call on letters has ended. */
  close(): Promise<void>;
}

export function transportOn<Name extends { topic: string }>(
  driver: Driver<Name>,
): Transport<Name> {
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const running = new Set<Promise<unknown>>();
  let closed: Promise<void> | undefined;

  /** Runs a call with a signal that `close` aborts too, and `close` waits for. */
  async function stoppable<R>(
    given: AbortSignal,
    call: (signal: AbortSignal, stop: () => void) => Promise<R>,
  ): Promise<R> {
    if (closed) throw new Error(`the connection to ${driver.kind} is closed`);
    // Not AbortSignal.any, which can leak under a signal that lives long.
    const own = new AbortController();
    const stop = (): void => own.abort(given.reason ?? closing.signal.reason);
    const signals = [given, closing.signal];
    for (const signal of signals) signal.addEventListener("abort", stop);
    if (given.aborted) stop();
    const result = Promise.resolve().then(() => call(own.signal, stop));
    running.add(result);
    try {
      return await result;
    } finally {
      running.delete(result);
      for (const signal of signals) signal.removeEventListener("abort", stop);
    }
  }

  async function closeOnce(): Promise<void> {
    closing.abort(new Error(`the connection to ${driver.kind} is closed`));
    await Promise.allSettled(running); // Their handlers may still send.
    await driver.close();
  }
  const close = (): Promise<void> => closed ??= closeOnce();

  return {
    async send(topic, message) {
      checkName("topic", topic);
      const envelope = seal("send", message);
      await driver.send(topic, envelope);
      return envelope.id;
    },
    sendCopy: (topic, copy, source) => driver.sendCopy(topic, copy, source),
    async publish(exchange, routingKey, message) {
      if (!driver.publish) {
        throw new TypeError(`${driver.kind} has no exchanges: call send`);
      }
      for (const [name, value] of Object.entries({ exchange, routingKey })) {
        if (typeof value !== "string") throw wrong(name, "text", value);
      }
      const envelope = seal("publish", message);
      await driver.publish(exchange, routingKey, envelope);
      return envelope.id;
    },
    async receive(given) {
      const subscription = checked(given);
      checkOwnOptions(given, driver.kind);
      await stoppable(subscription.signal, (signal) => {
        const receiver = new Receiver({ ...subscription, signal });
        return receiver.run(() => driver.receive(receiver, given));
      });
    },
    deadLetters(given) {
      const named = checkedName(given, "onProgress", "onCounts", "onMatches");
      checkOwnOptions(given, driver.kind);
      const { onProgress, onCounts, onMatches } = given;
      const progress = { onProgress, onCounts, onMatches };
      checkOptionalFunctions(progress);
      driver.letters(named, given); // It checks the broker's own options.
      const withStore: WithStore = (call) =>
        stoppable(
          named.signal,
          (signal, stop) =>
            call(driver.letters({ ...named, signal }, given), stop),
        );
      return deadLettersIn(withStore, named.log, progress);
    },
    close,
    [Symbol.asyncDispose]: close,
  };
}
