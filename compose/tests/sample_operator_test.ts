// SPDX-License-Identifier: MIT

// The RabbitMQ samples, when an operator raises an alarm, changes a password or
// runs the broker on other ports.

import { assertEquals, assertMatch } from "@std/assert";
import { rabbitmqctl } from "../../lib/service/tests/rabbitmq/tools.ts";
import { Script } from "../demo/script.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { greeting, newPlace, until } from "../harness/place.ts";

const rabbit = new OwnBroker("rabbitmq");

Deno.test.beforeAll(async () => {
  rabbit.instance.settings = {}; // A local process, which rabbitmqctl can reach.
  await rabbit.start();
  const user = { password: "secret", tags: "" };
  await until(
    "the management API",
    () => rabbit.manage("users/me", user).then(() => true, () => false),
  );
  const everything = { configure: ".*", write: ".*", read: ".*" };
  await rabbit.manage("permissions/%2F/me", everything);
});
Deno.test.afterAll(() => rabbit[Symbol.asyncDispose]());

Deno.test("rabbitmq: an alarm is one line, and then a sample goes on", async () => {
  await using place = await newPlace("rabbitmq", rabbit.address);
  await place.send(greeting(5));
  await using alarm = new AsyncDisposableStack();
  alarm.defer(() => rabbitmqctl(rabbit, "set_disk_free_limit", "1"));
  await rabbitmqctl(rabbit, "set_disk_free_limit", "1000000GB");

  const receive = place.task("reject:receive");
  const send = place.task("reject:send", "--count", "1");
  for (const script of [receive, send]) {
    await script.prints(/^blocked until .* alarm clears: it is low on disk$/);
    assertEquals(script.matching(/^(sent|rejected)/), []);
  }
  await alarm.disposeAsync();
  await receive.prints(/^(rejected|handled Hello #1)/, 2);
  assertEquals(await send.exited, 0);
  assertEquals(receive.matching(/^blocked/).length, 1);
});

Deno.test("rabbitmq: a login that is refused later is logged, and tried again", async () => {
  const url = `amqp://me:secret@${rabbit.where}`;
  await using place = await newPlace("rabbitmq", rabbit.address);
  place.options = { url };
  const receive = place.task("reject:receive");
  await receive.prints(/^waiting/);
  await rabbit.manage("users/me", { password: "changed", tags: "" });
  await rabbitmqctl(rabbit, "close_all_user_connections", "me", "a test");
  await receive.prints(/^reconnecting: .*ACCESS.REFUSED/, 2);
  await rabbit.manage("users/me", { password: "secret", tags: "" });
  await place.send(greeting(1));
  await receive.prints(/^handled Hello #1/);
});

Deno.test("jam asks for the management port of a RabbitMQ on other ports", async () => {
  await using place = await newPlace("rabbitmq", rabbit.address);
  const receive = place.task("reject:receive");
  await receive.prints(/^waiting/);
  const jam = (...port) =>
    place.stack.use(
      Script.task("jam", ["rabbitmq", `${place.topic}.dlq`, ...port], {
        env: { RABBITMQ_URL: rabbit.address.url },
      }),
    );
  const unsure = jam();
  assertEquals(await unsure.exited, 2);
  assertMatch(unsure.output, /add the management port/);

  const jammed = jam(`${rabbit.instance.secondPort}`);
  await jammed.prints(/refuses messages/);
  await place.send(greeting(5), greeting(10), greeting(11));
  await receive.prints(/^not acked/);
  assertEquals(await jammed.stop(), 0);
  await receive.prints(/^handled Hello #11/);
});
