// SPDX-License-Identifier: MIT

// A receiver on three RabbitMQ nodes, which hang and crash under it.

import { assert, assertEquals } from "@std/assert";
import { startRabbitMqCluster } from "../../../../compose/harness/own-brokers.ts";
import {
  newPlace,
  range,
  sleep,
  until,
} from "../../../../compose/harness/place.ts";
import { rawRabbit } from "../../../../compose/harness/raw.ts";
import { DontAckAction, RejectMessageAction } from "../../public.ts";
import { LOOK_EVERY_MS } from "../../rabbitmq/receive/lookout.ts";
import { leakyProxy, waitsOf } from "./tools.ts";

const QUORUM = { "x-queue-type": "quorum" };
const SINGLE_ACTIVE = { ...QUORUM, "x-single-active-consumer": true };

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

  /** A lone receiver that starts on the last node, and holds message 3. */
  async function holdingOnLast(options = {}) {
    const { args = QUORUM, leader = first, query = "" } = options;
    const { next = first.address.url } = options;
    const place = stack.use(await newPlace("rabbitmq", leader.address));
    await (await rawRabbit(place)).assertQueue(place.topic, {
      arguments: args,
    });
    await place.send(...range(9));
    const url = [last.address.url, next].map((each) => each + query);
    const via = await place.connect({ url });
    const [handled, stuckOnce] = [new Set(), new Set([3])];
    const receiver = await place.listen(({ body }) => {
      if (stuckOnce.delete(+body)) throw new DontAckAction();
      handled.add(+body);
    }, { via, pause: 600_000 });
    await receiver.logs(/^not acked/);
    async function endsInOrder(count = 9) {
      await until("the rest", () => handled.size === count, 240_000);
      assertEquals([...handled], range(count));
    }
    return { place, via, receiver, stuckOnce, endsInOrder };
  }

  await t.step("keeps its order through a crash, and a later cut", async () => {
    const proxy = leakyProxy(await newOne());
    await proxy.open();
    const lone = await holdingOnLast({ next: proxy.url.href });
    const active = await holdingOnLast({ args: SINGLE_ACTIVE });
    await last.kill();
    await Promise.all([lone.endsInOrder(), active.endsInOrder()]);
    assertEquals(waitsOf(active.receiver), []);

    // RabbitMQ goes on counting its old consumer, which is no company.
    const { place, receiver } = lone;
    await sleep(LOOK_EVERY_MS);
    lone.stuckOnce.add(10);
    await place.send(10, 11, 12);
    await receiver.logs(/^not acked/, 2);
    const waits = waitsOf(receiver).length;
    const closeOrphans = proxy.reset();
    await receiver.logs(/^to keep the order/, waits + 1);
    closeOrphans();
    await lone.endsInOrder(12);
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

  await t.step("keeps its order through a hang, and can send", async () => {
    const lone = await holdingOnLast();
    const hasty = await holdingOnLast({ query: "?heartbeat=5" });
    const active = await holdingOnLast({ args: SINGLE_ACTIVE });
    // The node that answers a ping may give up the last before the leader does.
    const others = [
      await holdingOnLast({ leader: second }),
      await holdingOnLast({ next: second.address.url }),
    ];
    using _ = last.hang();

    // Its pings go unanswered until the other nodes give up the last.
    await hasty.receiver.logs(/^to keep the order/);
    await hasty.via.send(hasty.place.topic, { body: "10" });
    assertEquals(waitsOf(hasty.receiver).length, 1);

    await hasty.endsInOrder(10);
    for (const each of [lone, active, ...others]) await each.endsInOrder();
    assertEquals(waitsOf(active.receiver), []);
  });
});
