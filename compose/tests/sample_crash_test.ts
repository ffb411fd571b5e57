// SPDX-License-Identifier: MIT

// The six real receivers, through kills, a second receiver and a killed broker.

import { assert, assertEquals } from "@std/assert";
import { text } from "../harness/fakes.ts";
import {
  BROKERS,
  greeting,
  newPlace,
  range,
  sleep,
  until,
} from "../harness/place.ts";
import { OwnBroker } from "../harness/own-brokers.ts";
import { SAMPLES } from "../demo/story.ts";

const FLAGS = {
  "reject": [],
  "defer": ["--failures", "2", "--delays", "100,700"],
  "dont-ack": ["--failures", "1"],
};

/** The line after which a kill lands in the middle of the sample's action. */
const CUES = {
  "reject": /^received Hello #\d*5 /,
  "defer": /^(received Hello #\d*[369] |deferred)/,
  "dont-ack": /^not acked/,
};

/** Every don't-ack takes a second, so that sample gets fewer of them. */
const numbersFor = (sample) =>
  range(600).filter((n) =>
    sample !== "dont-ack" || n % 5 !== 0 || n % 40 === 0
  );
const isUnreadable = (n) => n % 29 === 0;

async function survive(place, sample, brokerCrash) {
  const unsent = numbersFor(sample);
  async function sendSome(count) {
    for (const n of unsent.splice(0, count)) {
      const body = isUnreadable(n) ? `{"number":${n},` : greeting(n);
      const sent = () => place.broker.send(place.topic, { body, key: `${n}` });
      await until("a confirm", () => sent().catch(() => sleep(200)), 120_000);
    }
  }
  const receivers = [];
  function start(onLine) {
    receivers.push(
      place.script(`${sample}:receive`, FLAGS[sample], { onLine }),
    );
    return receivers.at(-1);
  }
  async function killOne() {
    const cued = Promise.withResolvers();
    const victim = start(({ text }) =>
      CUES[sample].test(text) && cued.resolve()
    );
    await victim.prints(/^waiting/);
    // The other receiver may be given all that would have been its cue.
    await Promise.race([cued.promise, sendSome(70).then(() => sleep(3000))]);
    assertEquals(await victim.stop("SIGKILL"), -1, victim.output);
  }

  for (const _ of range(3)) await killOne();
  const second = start();
  await killOne();
  const third = start();
  await Promise.all([second.prints(/^waiting/), third.prints(/^waiting/)]);
  await brokerCrash(() => sendSome(unsent.length - 30));
  // kafkajs rides out a short outage without a word.
  if (place.transport === "rabbitmq") {
    await Promise.all([second, third].map((r) => r.prints(/^reconnecting/)));
  }

  // Neither is alive but deaf: each goes on to handle a new greeting.
  const handled = (n, by = receivers) =>
    by.some((r) => r.lines.some((l) => l.text === `handled Hello #${n}`));
  await until(
    "both to be back",
    () =>
      [second, third].every((r) =>
        r.lines.findLast((l) => /^(wait|recon)/.test(l.text)).text.startsWith(
          "wait",
        )
      ),
  );
  for (
    let n = 1001;
    !(second.matching(/^handled Hello #\d{4}/).length &&
      third.matching(/^handled Hello #\d{4}/).length);
    n += 15
  ) {
    assert(n < 9000, "a receiver is deaf");
    await place.broker.send(place.topic, { body: greeting(n) });
    await sleep(100);
  }
  await sendSome(Infinity);

  let lost;
  await until("every greeting", async () => {
    const dead = (await place.dlq().list()).map(({ body }) =>
      +text(body).match(/\d+/)
    );
    const doomed = (n) =>
      isUnreadable(n) || (sample === "reject" && n % 5 === 0);
    lost = numbersFor(sample).filter((n) =>
      doomed(n) ? !dead.includes(n) : !handled(n)
    );
    return lost.length === 0 || sleep(1000);
  }, 90_000).catch((error) => assert(lost, error.stack));
  assertEquals(lost, [], sample);
  assertEquals([await second.stop(), await third.stop()], [0, 0]);
}

for (const broker of BROKERS) {
  Deno.test(`${broker}: the three samples lose nothing in crashes`, async () => {
    await using own = new OwnBroker(broker);
    await own.start();
    // The broker is killed once, when all three are sending.
    const [ready, crashed] = [Promise.withResolvers(), Promise.withResolvers()];
    let waiting = SAMPLES.length;
    async function brokerCrash(send) {
      if (--waiting === 0) {
        ready.resolve();
        crashed.resolve(
          sleep(50).then(() => own.kill()).then(() => own.start()),
        );
      }
      await ready.promise;
      await Promise.all([send(), crashed.promise]);
    }
    const results = await Promise.allSettled(SAMPLES.map(async (sample) => {
      await using place = await newPlace(broker, own.address);
      await survive(place, sample, brokerCrash).catch((error) => {
        ready.resolve();
        crashed.resolve();
        throw error;
      });
    }));
    for (const { reason } of results) if (reason) throw reason;
  });
}
