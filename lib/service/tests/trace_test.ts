// SPDX-License-Identifier: MIT

// What `traced` tells the real SDK. package_test.ts follows whole traces.

// deno-lint-ignore-file no-import-prefix -- They are not the project's.

import { setTimeout as sleep } from "node:timers/promises";
import {
  assert,
  assertEquals,
  assertMatch,
  assertRejects,
  assertThrows,
} from "@std/assert";
import * as api from "npm:@opentelemetry/api@1.9.1";
import * as sdk from "npm:@opentelemetry/sdk-trace-node@2.12.2";
import {
  bytes,
  memoryLog,
  message,
  text,
} from "../../../compose/harness/fakes.ts";
import { fail, testOn, until } from "../../../compose/harness/place.ts";
import { rawRabbit } from "../../../compose/harness/raw.ts";
import { AckAction, rejectMessageOnError } from "../public.ts";
import { inOrder } from "../recipes/in-order.ts";
import { timeout } from "../recipes/timeout.ts";
import { traced } from "../recipes/trace.ts";

const exporter = new sdk.InMemorySpanExporter();
const spans = () => exporter.getFinishedSpans();
const [TRACE, SENDER] = ["1".repeat(32), "2".repeat(16)];
const traceparent = `00-${TRACE}-${SENDER}-01`;

function withHeaders(headers, body = "m") {
  const given = message(body);
  return { ...given, envelope: { ...given.envelope, headers } };
}

Deno.test.beforeEach(() => {
  exporter.reset();
  const spanProcessors = [new sdk.SimpleSpanProcessor(exporter)];
  new sdk.NodeTracerProvider({ spanProcessors }).register();
});

Deno.test.afterEach(() => {
  for (const part of [api.trace, api.context, api.propagation]) part.disable();
});

Deno.test("a span is its sender's child, however the header is stored", async () => {
  const baggage = bytes("tenant=7");
  const tenant = () =>
    api.propagation.getActiveBaggage().getEntry("tenant").value;
  const forms = [traceparent, bytes(traceparent), [
    bytes(traceparent),
    bytes(""),
  ]];
  for (const traceparent of forms) {
    const given = withHeaders({ traceparent, baggage, tracestate: null });
    assertEquals(await traced(tenant, { api })(given), "7");
    const span = spans().at(-1);
    assertEquals(span.spanContext().traceId, TRACE);
    assertEquals(span.parentSpanContext.spanId, SENDER);
    assertEquals(span.links.map(({ context }) => context.spanId), [SENDER]);
    assertEquals(span.status, { code: api.SpanStatusCode.UNSET });
  }
});

Deno.test("a header's name may be in any case, and the exact one comes first", async () => {
  const other = traceparent.replace(TRACE, "3".repeat(32));
  const cases = [
    { Traceparent: traceparent },
    { TRACEPARENT: bytes(traceparent) },
    { TraceParent: other, traceparent },
  ];
  for (const headers of cases) {
    await traced(() => {}, { api })(withHeaders(headers));
    assertEquals(spans().at(-1).spanContext().traceId, TRACE);
  }
});

Deno.test("a message with no trace starts one, and only links to the span around it", async () => {
  const around = api.trace.getTracer("test").startSpan("around");
  const context = api.trace.setSpan(api.ROOT_CONTEXT, around);
  for (const headers of [{}, { traceparent: "nonsense" }, { traceparent: 7 }]) {
    await api.context.with(
      context,
      () => traced(() => {}, { api })(withHeaders(headers)),
    );
    const span = spans().at(-1);
    assertEquals(span.parentSpanContext, undefined);
    assertEquals(span.links.map(({ context }) => context), [
      around.spanContext(),
    ]);
  }
});

Deno.test("a failure has its error's type, text and stack, and its action", async () => {
  class Declined extends Error {}
  const throwing = (error) => () => Promise.reject(error);
  const cases = [
    [
      rejectMessageOnError(throwing(new Declined("no"))),
      "Declined",
      "reject",
      "no",
    ],
    [() => new AckAction("stale"), "AckAction", "ack", "stale"],
    [
      () => JSON.parse(""),
      "SyntaxError",
      undefined,
      "Unexpected end of JSON input",
    ],
    [
      timeout(({ signal }) => sleep(3_600_000, 0, { signal }), { ms: 1 }),
      "TimeoutError",
      undefined,
      "the handler took longer than 1 ms",
    ],
  ];
  for (const [handler, type, action, said] of cases) {
    await assertRejects(
      () => traced(handler, { api })(message("m")),
      Error,
      said,
    );
    const { attributes, status, events: [exception] } = spans().at(-1);
    assertEquals([attributes["error.type"], attributes["pump.action"]], [
      type,
      action,
    ]);
    assertEquals(status, { code: api.SpanStatusCode.ERROR, message: said });
    assertMatch(exception.attributes["exception.stacktrace"], /\n +at /);
  }
  for (const odd of [undefined, null, "text", Symbol(), Object.create(null)]) {
    const failing = traced(throwing(odd), { api })(message("m"));
    assert(await failing.then(() => false, (thrown) => thrown === odd));
    assertEquals(spans().at(-1).attributes["error.type"], "_OTHER");
  }
});

Deno.test("inside inOrder, a parked message's retry is in its own trace", async () => {
  let broken = true;
  const handler = inOrder(traced(() => broken && fail(), { api }), {
    path: ":memory:",
    key: () => "k",
    parse: text,
    log: memoryLog(),
  });
  const other = "3".repeat(32);
  const sent = { a: bytes(traceparent), b: traceparent.replace(TRACE, other) };
  for (const [body, traceparent] of Object.entries(sent)) {
    await assertRejects(
      () => handler(withHeaders({ traceparent }, body)),
      Error,
    );
  }
  broken = false;
  await handler.retry();
  await handler.close();
  assertEquals(
    spans().map((
      span,
    ) => [span.spanContext().traceId, span.attributes["pump.attempt"]]),
    [[TRACE, 1], [TRACE, 2], [other, 1]],
  );
});

Deno.test("with no SDK, traced only calls the handler", async () => {
  api.trace.disable();
  assertEquals(await traced(() => 7, { api })(withHeaders({ traceparent })), 7);
  await assertRejects(() => traced(fail, { api })(message("m")), Error, "boom");
  assertEquals(spans(), []);
});

Deno.test("traced refuses a slip", () => {
  const cases = [
    [undefined, "traced takes { api, group }"],
    [api, "traced takes { api, group }"],
    [{}, "import * as api"],
    [{ api: api.trace }, "import * as api"],
    [{ api, group: 7 }, "group must be a name"],
  ];
  for (const [options, said] of cases) {
    assertThrows(() => traced(fail, options), TypeError, said);
  }
  assertThrows(() => traced({ api }, { api }), TypeError, "handler must be");
});

const USUAL = {
  "messaging.operation.name": "process",
  "messaging.operation.type": "process",
  "messaging.message.id": "m",
  "pump.attempt": 1,
  "pump.replays": 0,
};

testOn(
  ["kafka"],
  "a span names the group, the key and a tombstone",
  async (place) => {
    const { broker, topic } = place;
    await place.listen(traced(() => {}, { api, group: topic }), {
      tombstone: String,
    });
    // Another subscription's count, which its handler has forwarded.
    const headers = { OriginalTopic: "other", ReplayCount: 2 };
    await broker.send(topic, { id: "m", key: "k", body: null, headers });
    const { name, attributes } = await until("a span", () => spans()[0]);
    assertEquals([name, attributes], [`process ${topic}`, {
      ...USUAL,
      "messaging.system": "kafka",
      "messaging.destination.name": topic,
      "messaging.consumer.group.name": topic,
      "messaging.kafka.message.key": "k",
      "messaging.kafka.message.tombstone": true,
    }]);
    await broker.send(topic, { key: Uint8Array.of(255), body: "" });
    const binary = await until("another", () => spans()[1]);
    assertEquals(binary.attributes["messaging.kafka.message.key"], undefined);
  },
);

testOn(
  ["rabbitmq"],
  "a span's name has only the queue, and its attributes have the route",
  async (place) => {
    const { broker, topic } = place;
    const exchange = `${topic}.shop`;
    const channel = await rawRabbit(place);
    await channel.assertExchange(exchange, "topic", { autoDelete: true });
    await place.listen(traced(() => {}, { api }), {
      bindings: [{ exchange, pattern: "#" }],
    });
    const properties = { correlationId: "c" };
    await broker.publish(exchange, "order.paid", {
      id: "m",
      body: "",
      properties,
    });
    const { name, attributes } = await until("a span", () => spans()[0]);
    const destination = `${exchange}:order.paid:${topic}`;
    assertEquals([name, attributes], [`process ${topic}`, {
      ...USUAL,
      "messaging.system": "rabbitmq",
      "messaging.destination.name": destination,
      "messaging.rabbitmq.destination.routing_key": "order.paid",
      "messaging.message.conversation_id": "c",
    }]);
  },
);
