// SPDX-License-Identifier: MIT

// OpenTelemetry's stock instrumentation of amqplib, beside the package.

// deno-lint-ignore-file no-import-prefix -- They are not the project's.

import { Buffer } from "node:buffer";
import { assertEquals, assertMatch } from "@std/assert";
import { AmqplibInstrumentation } from "npm:@opentelemetry/instrumentation-amqplib@0.70.0";
import { NodeTracerProvider } from "npm:@opentelemetry/sdk-trace-node@2.12.2";
import { fail, testOn } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { deferMessageOnError } from "../../public.ts";

const traceOf = (digit) => `00-${digit.repeat(32)}-${digit.repeat(16)}-01`;

testOn(
  ["rabbitmq"],
  "no send, copy, look or replay changes a traceparent",
  async (place) => {
    const { topic, broker } = place;
    new NodeTracerProvider().register();
    const channel = await rawRabbit(place);
    // As its hook on `require` does, had amqplib not been loaded already.
    const ConfirmChannel = channel.constructor;
    const model = {
      ConfirmChannel,
      Channel: Object.getPrototypeOf(ConfirmChannel),
    };
    const [{ files }] = new AmqplibInstrumentation().getModuleDefinitions();
    const file = files.find(({ name }) => name.endsWith("channel_model.js"));
    file.patch(model);
    place.stack.defer(() => file.unpatch(model));

    const given = { 1: traceOf("1"), 2: traceOf("2"), none: undefined };
    for (const [body, traceparent] of Object.entries(given)) {
      await broker.send(topic, { body, headers: { traceparent } });
    }
    const receiver = await place.listen(deferMessageOnError(fail), {
      concurrency: 2,
    });
    await receiver.logs(/^rejected/, 3);
    await place.dlq().list();
    await place.dlq().replay();
    await receiver.sees(12);
    for (const { body, envelope } of receiver.seen) {
      assertEquals(envelope.headers.traceparent, given[body]);
    }

    // The application's own channel is instrumented all the while.
    channel.sendToQueue(topic, Buffer.from("plain"));
    await receiver.sees(13);
    assertMatch(receiver.seen[12].envelope.headers.traceparent, /^00-/);
  },
);
