// SPDX-License-Identifier: MIT

import { assert, assertEquals, assertThrows } from "@std/assert";
import { kafkaAddress, rabbitmqAddress, UsageError } from "./address.ts";

Deno.test("KAFKA_BROKERS is read as people type it", () => {
  assertEquals(kafkaAddress("").brokers, ["localhost:9092"]);
  assertEquals(kafkaAddress(" a:1, PLAINTEXT://b:2,c,").brokers, [
    "a:1",
    "b:2",
    "c:9092",
  ]);
  assertThrows(() => kafkaAddress("a:port"), UsageError, '"a:port"');
  assertThrows(() => kafkaAddress("a:70000"), UsageError, "KAFKA_BROKERS");
});

Deno.test("RABBITMQ_URL is read as people type it", () => {
  assertEquals(rabbitmqAddress("").url, "amqp://guest:guest@localhost:5672");
  assertEquals(rabbitmqAddress(" host:1 ").url, "amqp://host:1");
  assertEquals(rabbitmqAddress("amqps://u:p@ss@h").url, "amqps://u:p%40ss@h");
});

Deno.test("a wrong address is refused without showing its password", () => {
  const wrong = [
    () => rabbitmqAddress("http://u:4242@host"),
    () => rabbitmqAddress("amqp://u:4242#x@host"),
    () => rabbitmqAddress("amqp://u:4242/x@host"),
    () => rabbitmqAddress("amqp://u:4242@host:port"),
    () => rabbitmqAddress("amqp://u:4242@host?heartbeet=5"),
    () => kafkaAddress("u:4242@host:9092"),
  ];
  for (const read of wrong) {
    assert(!assertThrows(read, UsageError).message.includes("4242"));
  }
});
