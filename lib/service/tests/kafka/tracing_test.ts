// SPDX-License-Identifier: MIT

// OpenTelemetry's stock instrumentation of kafkajs, beside the package.

// deno-lint-ignore-file no-import-prefix -- They are not the project's.

import { assertEquals, assertMatch } from "@std/assert";
import kafkajs from "kafkajs";
import { KafkaJsInstrumentation } from "npm:@opentelemetry/instrumentation-kafkajs@0.32.0";
import { NodeTracerProvider } from "npm:@opentelemetry/sdk-trace-node@2.12.2";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import { fail, header, testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { deferMessageOnError } from "../../public.ts";

const traceOf = (digit) => `00-${digit.repeat(32)}-${digit.repeat(16)}-01`;

testOn(
  ["kafka"],
  "a send, a copy and a replay keep their own traceparent",
  async (place) => {
    const { topic } = place;
    new NodeTracerProvider().register();
    // As its hook on `require` does, had kafkajs not been loaded already.
    const [module] = new KafkaJsInstrumentation().getModuleDefinitions();
    module.patch(kafkajs);
    place.stack.defer(() => module.unpatch(kafkajs));

    const via = await place.connect();
    const receiver = await place.listen(deferMessageOnError(fail), { via });
    const given = { 1: traceOf("1"), 2: traceOf("2"), none: undefined };
    await Promise.all(
      Object.entries(given).map(([body, traceparent]) =>
        via.send(topic, { body, headers: { traceparent } })
      ),
    );
    await receiver.logs(/^rejected/, 3);
    await via.deadLetters({ topic, log: memoryLog() }).replay();
    await receiver.sees(12);
    for (const { body, envelope } of receiver.seen) {
      assertEquals(header(envelope, "traceparent"), `${given[body]}`);
    }

    // The application's own producer is instrumented all the while.
    const { producer } = await rawKafka(place);
    await producer.send({ topic, messages: [{ value: "plain" }] });
    await receiver.sees(13);
    assertMatch(header(receiver.seen[12].envelope, "traceparent"), /^00-/);
  },
);
