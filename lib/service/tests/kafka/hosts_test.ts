// SPDX-License-Identifier: MIT

// Hosts that refuse some settings of a new topic.

import { assertEquals, assertRejects } from "@std/assert";
import { testOn } from "../../../../compose/harness/place.ts";
import { rawKafka } from "../../../../compose/harness/raw.ts";
import { RejectMessageAction } from "../../public.ts";
import { fussyHost } from "./proxy.ts";

const test = (name, body) => testOn(["kafka"], name, body);
const reject = () => Promise.reject(new RejectMessageAction());

test("a host that caps max.message.bytes gets what it allows", async (place) => {
  const via = await fussyHost(
    place,
    (name, value) => name === "max.message.bytes" && value > 1_048_588,
  );
  await place.listen(reject, { via });
  const raw = await rawKafka(place);
  const limit = await raw.setting(`${place.topic}.dlq`, "max.message.bytes");
  assertEquals(limit, "1048588");
});

const refusesBoth = (name, value) =>
  name === "min.insync.replicas" || /^retention/.test(name) && value < 0;

test("a host's own retention and in-sync count do, if the source has them", async (place) => {
  const { topic } = place;
  const via = await fussyHost(place, refusesBoth);
  await place.listen(reject, { via });
  await via.send(topic, { body: "a" });
  await place.letters(1);
  const { setting } = await rawKafka(place);
  for (const name of ["retention.ms", "min.insync.replicas"]) {
    assertEquals(
      await setting(`${topic}.dlq`, name),
      await setting(topic, name),
    );
  }
});

test("if they would make a copy less safe, it lists what to create", async (place) => {
  const { topic } = place;
  const raw = await rawKafka(place);
  await raw.create(topic, { "retention.ms": "-1" });
  const via = await fussyHost(place, refusesBoth);
  const wanted = ["dlq", "retry.0", "retry.200"].map((s) => `${topic}.${s}`);
  await assertRejects(
    () => place.start(reject, { via }).done,
    Error,
    `Have ${wanted.join(", ")} created with replication factor 1 and`,
  );
  const made = await raw.admin.listTopics();
  assertEquals(wanted.filter((name) => made.includes(name)), []);
});
