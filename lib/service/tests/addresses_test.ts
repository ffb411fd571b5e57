// SPDX-License-Identifier: MIT

// Addresses and options of `connect`, as people type them.

import { assert, assertEquals, assertMatch, assertRejects } from "@std/assert";
import { freePort } from "../../../compose/brokers/ports.ts";
import { BROKERS, testOn } from "../../../compose/harness/place.ts";

async function works(place, options) {
  const via = await place.connect(options);
  assertEquals(await via.send(place.topic, { id: "m", body: "" }), "m");
}

testOn(
  ["kafka"],
  "brokers are read as the command reads them",
  async (place) => {
    const [address] = place.options.brokers;
    const down = `127.0.0.1:${freePort()}`;
    for (
      const brokers of [
        [`${down},${address}`],
        [`PLAINTEXT://${address}`],
        ` ${down}, ${address} `,
        () => [`${down},${address}`],
      ]
    ) await works(place, { brokers });
  },
);

testOn(["kafka"], "a slip in connect is refused by name", async (place) => {
  for (
    const [options, text] of [
      [{ brokers: ["a:port"] }, 'host:port pairs: got "a:port"'],
      [
        { brokers: ["http://a:9092"] },
        `got "http://a:9092". Kafka's addresses take no http://`,
      ],
      [{ brokers: [undefined] }, "brokers must be a list"],
      [{ brokers: [""] }, "brokers names no broker"],
      [{ consumer: { groupId: "g" } }, "give each subscription its group"],
      [
        { consumer: { fromBeginning: false } },
        "subscription its fromBeginning",
      ],
      [
        { consumer: { sessionTimeoutMs: 5 } },
        "unknown option sessionTimeoutMs",
      ],
      [{ producer: { acks: 1 } }, "unknown option acks"],
    ]
  ) await assertRejects(() => place.connect(options), TypeError, text);
});

testOn(["rabbitmq"], "url may be a URL, an object or a list", async (place) => {
  const url = new URL(place.options.url);
  const { hostname, username, password } = url;
  const down = `amqp://127.0.0.1:${freePort()}`;
  const object = { hostname, port: +url.port, username, password };
  for (
    const given of [url, object, [down, url], `${down},${url}`, ` ${url}\n`]
  ) {
    await works(place, { url: given });
  }
});

testOn(
  ["rabbitmq"],
  "a slip in url is refused, and shows no password",
  async (place) => {
    for (
      const [url, text] of [
        [{ host: "mq", password: "2024" }, "unknown option host: url takes"],
        [{ hostname: undefined }, "url.hostname must be a name"],
        ["amqp://u2:2024#x@127.0.0.1", "# in the password percent-encoded"],
        ["amqp://u2:2024/x@127.0.0.1", "# in the password percent-encoded"],
        [
          ["amqp://127.0.0.1", "http://u2:2024@127.0.0.1"],
          "url must look like",
        ],
        [undefined, "url must look like"],
        [[], "url names no node"],
      ]
    ) {
      const { message } = await assertRejects(
        () => place.connect({ url }),
        TypeError,
        text,
      );
      assert(!message.includes("2024"), message);
    }
  },
);

testOn(
  BROKERS,
  "a receiver says that it has created its source, once",
  async (place) => {
    const first = await place.listen();
    assertMatch(
      first.lines[0],
      RegExp(`^created the (topic|queue) ${place.topic}$`),
    );
    assertEquals((await place.listen()).lines, first.lines.slice(1));
  },
);
