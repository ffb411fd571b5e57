// SPDX-License-Identifier: MIT

// A receiver on three RabbitMQ nodes, which hang and crash under it.

import { assert, assertEquals } from "@std/assert";
import { startRabbitMqCluster } from "../../../../compose/harness/own-brokers.ts";
import { newPlace, range, until } from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { DontAckAction, RejectMessageAction } from "../../pump.ts";

Deno.test("rabbitmq cluster: a receiver given every node", async (t) => {
  await using cluster = await startRabbitMqCluster();
  const [first, second, last] = cluster.nodes;
  await using stack = new AsyncDisposableStack();
  const newOne = async () =>
    stack.use(await newPlace("rabbitmq", first.address));
  const urlsOf = (nodes, query = "") =>
    nodes.map(({ address }) => address.url + query);

  await t.step("leaves one that hangs, at the start and later", async () => {
    const place = await newOne();
    await (await place.listen()).stop(); // The first node leads its queues.
    const url = urlsOf([second, first], "?heartbeat=2");
    const receiver = await place.listen(() => {
      throw new RejectMessageAction();
    }, { via: await place.connect({ url }), concurrency: 10 });

    using _ = second.hang();
    await receiver.logs(/^reconnecting/);
    await receiver.logs(/^waiting/, 2);
    await place.send(...range(30));
    await receiver.logs(/^rejected/, 10);
    const late = await place.connect({ url });
    assertEquals(await late.send(place.topic, { id: "m", body: "" }), "m");
  });

  await t.step("goes on in order when its node crashes", async () => {
    const place = await newOne();
    await place.send(...range(5));
    const via = await place.connect({ url: urlsOf([last, first]) });
    let isStuck = true;
    const receiver = await place.listen(({ body }) => {
      if (body === "3" && isStuck) throw new DontAckAction();
    }, { via, pause: 600_000 });
    await receiver.sees(3);
    isStuck = false;
    await last.kill();
    // RabbitMQ goes on counting its old consumer, which it must not wait for.
    await until("the rest", () => receiver.bodies().includes("5"));
    assertEquals([...new Set(receiver.bodies())].map(Number), range(5));
    assertEquals(receiver.bodies().slice(-3).map(Number), [3, 4, 5]);
  });

  await t.step(
    "stops saying receiving when its queue has no leader",
    async () => {
      const place = await newOne();
      const alone = {
        "x-queue-type": "quorum",
        "x-quorum-initial-group-size": 1,
      };
      await last.start();
      const onLast = await rawRabbit(
        stack.use(await newPlace("rabbitmq", last.address)),
      );
      await onLast.assertQueue(place.topic, { arguments: alone });
      const states = [];
      const receiver = await place.listen(() => {}, {
        onState: (state) => states.push(state),
      });
      await last.kill();
      await until("the state", () => states.includes("reconnecting"));
      await receiver.logs(/^reconnecting/, 2);
      assertEquals(states.at(-1), "reconnecting");
      await last.start();
      await until("the state", () => states.at(-1) === "receiving");
      await place.send("a");
      await receiver.sees(1);
      assert(receiver.lines.some((line) => /has no leader/.test(line)));
    },
  );
});
