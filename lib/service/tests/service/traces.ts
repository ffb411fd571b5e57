// SPDX-License-Identifier: MIT

// A service under OpenTelemetry's SDK. It prints each span that ends, and the
// trace in which each handler ran, as a line of JSON.

// deno-lint-ignore-file no-import-prefix -- They are not the project's.

import { createRequire } from "node:module";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import * as api from "npm:@opentelemetry/api@1.9.1";
import { AmqplibInstrumentation } from "npm:@opentelemetry/instrumentation-amqplib@0.70.0";
import { KafkaJsInstrumentation } from "npm:@opentelemetry/instrumentation-kafkajs@0.32.0";
import * as sdk from "npm:@opentelemetry/sdk-trace-node@2.12.2";
import {
  deferMessageOnError,
  DontAckAction,
  type Message,
  RejectMessageAction,
} from "@handler-throws/pump";
import { traced } from "@handler-throws/pump/recipes/trace";
import type { Transport } from "@handler-throws/pump/transport";

const { transport, options, topic, instrumented } = JSON.parse(process.argv[2]);
const print = (line: object): void => console.log(JSON.stringify(line));

function printSpan(span: sdk.ReadableSpan): void {
  const { name, kind, attributes, status } = span;
  const { traceId, spanId } = span.spanContext();
  const parent = span.parentSpanContext?.spanId;
  const by = span.instrumentationScope.name;
  print({ by, name, kind, traceId, spanId, parent, attributes, status });
}

const nothing = (): Promise<void> => Promise.resolve();
new sdk.NodeTracerProvider({
  spanProcessors: [
    { onStart() {}, onEnd: printSpan, forceFlush: nothing, shutdown: nothing },
  ],
}).register();

if (instrumented) {
  new AmqplibInstrumentation();
  new KafkaJsInstrumentation();
}
// The instrumentation hooks `require`, so the package must be loaded after this.
const { Kafka } = createRequire(import.meta.url)("kafkajs");
print({ kafkajsIsPatched: "__wrapped" in Kafka.prototype.producer });
const { connect } = await import(`@handler-throws/pump/${transport}`);
const broker: Transport = await connect(options);

async function sendInTrace(topic: string, body: string): Promise<void> {
  const headers = {};
  api.propagation.inject(api.context.active(), headers);
  await broker.send(topic, { body, headers });
}

/** It fails in each way in turn, and works once it has been replayed. */
async function charge(
  { attempt, envelope }: Message<string>,
): Promise<unknown> {
  if (envelope.headers.ReplayCount) {
    return await sendInTrace(topic, "traced receipt");
  }
  if (attempt === 1) throw new TypeError("fetch failed");
  if (attempt === 2) return new DontAckAction("the database is down");
  throw new RejectMessageAction("card declined");
}

/** Handlers end out of order, and some are repeated. */
async function note({ body, attempt }: Message<string>): Promise<void> {
  const traceNow = (): string | null =>
    api.trace.getActiveSpan()?.spanContext().traceId ?? null;
  const before = traceNow();
  await sleep(body.charCodeAt(body.length - 1) % 5);
  print({ body, ranIn: [before, traceNow()] });
  if (body.endsWith("0") && attempt === 1) throw new DontAckAction();
}

const handler = traced(deferMessageOnError(charge), { api });
const tracedNote = traced(note, { api });

process.on("SIGTERM", () => broker.close());
await broker.receive<string>({
  topic,
  parse: (body) => new TextDecoder().decode(body),
  handler(message) {
    if (message.body === "order") return handler(message);
    return message.body.startsWith("traced")
      ? tracedNote(message)
      : note(message);
  },
  concurrency: 4,
  delays: [1000],
  pause: 10,
});
await broker.close();
