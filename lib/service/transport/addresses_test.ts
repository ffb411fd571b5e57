// SPDX-License-Identifier: MIT

import { assertEquals } from "@std/assert";
import { nodesOf } from "../rabbitmq/client/nodes.ts";
import { kafkaBrokers } from "./addresses.ts";

Deno.test("a broker with no port gets Kafka's usual one", () => {
  assertEquals(kafkaBrokers("brokers", ["a, b:1", "c"]), [
    "a:9092",
    "b:1",
    "c:9092",
  ]);
});

Deno.test("a URL's login, virtual host and query reach amqplib", () => {
  const urls = "amqps://j%C3%B6rg:pä%23%@[::1]/a%2Fb?heartbeat=5, amqp://b:1";
  const [first, second] = nodesOf(urls);
  assertEquals<unknown>(first.options, {
    heartbeat: "5",
    protocol: "amqps",
    hostname: "::1",
    port: undefined,
    username: "jörg",
    password: "pä#%",
    vhost: "a%2Fb",
  });
  assertEquals([second.address, second.options.username], ["b:1", undefined]);
});
