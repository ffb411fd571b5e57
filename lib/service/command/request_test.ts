// SPDX-License-Identifier: MIT

import { assertEquals, assertThrows } from "@std/assert";
import config from "../../../deno.json" with { type: "json" };
import { UsageError } from "./address.ts";
import { FLAGS, readArguments } from "./flags.ts";
import { onlyOf, requestOf } from "./request.ts";
import { statusText } from "./status-text.ts";
import { VERSION } from "./version.ts";

function request(line: string, ...more: string[]) {
  const { words, flags } = readArguments([...line.split(" "), ...more], FLAGS);
  return requestOf(words, flags);
}

Deno.test("a request is read as people type it", () => {
  assertEquals(
    request(
      "-- Kafka LIST --limit=2 t --reason",
      " unacceptable",
      "--id",
      "-1e3",
    ),
    {
      broker: "kafka",
      verb: "list",
      topic: "t",
      limit: 2,
      reason: "Unacceptable",
      id: ["-1e3"],
    },
  );
  assertEquals(request("rabbitmq status t --delays", "7, 90,").delays, [7, 90]);
  assertEquals(onlyOf(request("kafka purge t --all")), []);
  assertEquals(
    onlyOf(
      request(
        "kafka replay t --id a --id=b --rate 50/s --since",
        "2027-01-02 14:00z",
      ),
    ),
    [{ id: ["a", "b"], rate: 50, since: new Date("2027-01-02T14:00Z") }],
  );
});

Deno.test("a slip is refused by name, and never widens a request", () => {
  const cases = {
    "kafka": "the verb must be one of status",
    "kafka list": "name the topic",
    "redis list t": 'got "redis"',
    "embedded list t": "call deadLetters()",
    "kafka list t u": "unknown argument u",
    "kafka purge t": "or --all",
    "kafka purge t --all=false": "or --all",
    "kafka purge t --all=yes": "--all takes no value",
    "kafka purge t --all --id x": "--all is for purge with no filter",
    "kafka purge t --all --reason expired": "no filter, or with --error",
    "kafka replay t --all --error x": "--all is for purge",
    "kafka replay t --all": "--all is for purge",
    "kafka purge t --id": "--id needs a value",
    "kafka purge t --id --all": "--id needs a value",
    "kafka purge t --error=": "--error must be some text",
    "kafka purge t --error a --error b": "--error is given twice",
    "kafka purge t --since 14:00": "since must be a time such as",
    "kafka purge t --since 1h --until 2h": "since must be before until",
    "kafka purge t --rate 5 --all": "--rate is for replay",
    "kafka replay t --rate 0": "--rate must be",
    "kafka replay t --id a --id b --body f": "--body is for replay with one",
    "kafka list t --counts": "--counts is for status",
    "kafka status t --counts --since 1h": "--counts is for status with no",
    "kafka purge t --limit 0": "--limit must be",
    "kafka purge t --limt 1": "unknown flag --limt",
    "kafka purge t --constructor": "unknown flag --constructor",
    "kafka replay t --body f": "--body is for replay with one --id",
    "kafka watch t --json": "--json is for status and list",
    "kafka status t --delays 5": "--delays is for status on RabbitMQ",
    "rabbitmq list t --group g": "--group is for Kafka",
  };
  for (const [line, error] of Object.entries(cases)) {
    assertThrows(() => request(line), UsageError, error);
  }
});

Deno.test("--error takes the text as thrown, or as status printed it", () => {
  const headers = { RejectionMessage: "No order 42\nin (EU)" };
  const letter = { id: "m", body: null, headers };
  const matches = (error: string) => onlyOf({ error })[0]!.where!(letter);
  const typed = [
    "no ORDER",
    "42\nin",
    "42\\nin (EU)",
    "No order *\\nin",
    "order 43",
    ".",
  ];
  assertEquals(typed.map(matches), [true, true, true, true, false, false]);
});

Deno.test("a status reads at a glance, whatever its errors hold", () => {
  const [first, last] = [
    "2027-01-01T03:00:00.000Z",
    "2027-01-01T03:05:00.000Z",
  ];
  const text = statusText({
    source: { backlog: 1999, receivers: 1 },
    delaysGuessed: true,
    waiting: [0, 1500, 90_000, 3_600_000].map((delay) => ({
      delay,
      count: 300,
    })),
    letters: 12_001,
    groups: [
      {
        reason: "DeliveryError",
        error: "a\n\x1b[2Jb",
        count: 12_000,
        first,
        last,
      },
      { reason: "expired", error: "", count: 1 },
    ],
  }, { broker: "rabbitmq", topic: "orders", dlq: "orders.dlq" });
  assertEquals(text.split("\n"), [
    "Backlog: 1,999 (in orders, besides what receivers hold)",
    "Receivers: 1",
    "Waiting for a retry: 1,200 (delays guessed: see --delays)",
    "      300  no delay (replays)",
    "      300  after 1500 ms",
    "      300  after 90 s",
    "      300  after 1 h",
    "Dead letters: 12,001 (in orders.dlq)",
    "   12,000  DeliveryError: a\\n\\u001b[2Jb",
    `           first ${first}, last ${last}`,
    "        1  expired",
  ]);
});

Deno.test("the version is that of deno.json", () => {
  assertEquals(VERSION, config.version);
});
