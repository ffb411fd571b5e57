// SPDX-License-Identifier: MIT

import { assert, assertEquals } from "@std/assert";
import { newPlace, sleep, TRANSPORTS } from "../../../compose/harness/place.ts";

Deno.test("every transport: an idle receiver is silent, and uses little CPU", async () => {
  await using stack = new AsyncDisposableStack();
  const workers = [];
  for (const transport of TRANSPORTS) {
    workers.push(
      stack.use(await newPlace(transport)).worker({ delays: [100] }),
    );
  }
  await Promise.all(workers.map((worker) => worker.prints(/^waiting/)));
  const askForCpu = () =>
    workers.forEach(({ pid }) => Deno.kill(pid, "SIGUSR2"));
  askForCpu();
  await sleep(30_000);
  askForCpu();

  for (const [i, worker] of workers.entries()) {
    const [from, to] = (await worker.prints(/^cpu/, 2)).map((l) =>
      l.text.slice(4)
    );
    assertEquals(worker.matching(/^(?!created|cpu)/).length, 1);
    // A guard against a busy loop, such as the one in unpatched kafkajs.
    const share = (to - from) / 30e6;
    console.log(
      `${TRANSPORTS[i]}: ${(share * 100).toFixed(1)}% of a core when idle`,
    );
    assert(share < 0.03, TRANSPORTS[i]);
  }
});

Deno.test("every transport: a handler that hangs is named after 30 s", async () => {
  await Promise.all(TRANSPORTS.map(async (transport) => {
    await using place = await newPlace(transport);
    const freed = Promise.withResolvers();
    const receiver = await place.listen(({ id }) =>
      id === "hung" && freed.promise
    );
    for (const id of ["quick", "hung"]) {
      await place.broker.send(place.topic, { id, body: "", key: "k" });
    }
    await receiver.logs(/^still/).finally(freed.resolve);
    assertEquals(
      receiver.lines.filter((line) => !/^(created|waiting)/.test(line)),
      ["still handling hung after 30 s"],
    );
    assert(Date.now() - receiver.seen[1].at >= 29_900);
  }));
});
