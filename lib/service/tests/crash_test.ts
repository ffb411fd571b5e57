// SPDX-License-Identifier: MIT

// Every transport: 2,500 messages through killed receivers and a killed broker.

import { assert, assertEquals } from "@std/assert";
import { seeded, text } from "../../../compose/harness/fakes.ts";
import {
  newPlace,
  range,
  sleep,
  TRANSPORTS,
  until,
} from "../../../compose/harness/place.ts";
import { OwnBroker } from "../../../compose/harness/own-brokers.ts";

const SEED = Number(Deno.env.get("SEED") ?? 1);
const [COUNT, KILLS] = [2500, 20];

/** What each message's handler will do, and where the message should end. */
function fateOf(n, random) {
  const roll = random() * 100;
  if (roll < 0.2) return { n, fate: "unwrapped", end: "handled" };
  if (roll < 10) return { n, fate: "reject", failures: 1e6, end: "dead" };
  if (roll < 20) return { n, fate: "defer", failures: 2, end: "handled" };
  if (roll < 25) return { n, fate: "defer", failures: 1e6, end: "dead" };
  if (roll < 30) return { n, fate: "dontAck", failures: 1, end: "handled" };
  if (roll < 32) return { n, fate: "drop", failures: 1e6, end: "dropped" };
  if (roll < 35) return { n, fate: "unreadable", end: "dead" };
  return { n, fate: "ok", end: "handled" };
}

for (const transport of TRANSPORTS) {
  for (const concurrency of transport === "embedded" ? [1] : [1, 50]) {
    Deno.test(`${transport}: crashes lose nothing, ${concurrency} at once`, async () => {
      await using own = transport === "embedded"
        ? null
        : new OwnBroker(transport);
      await own?.start();
      await using place = await newPlace(transport, own?.address);
      const markers = await place.folder();
      const random = seeded(SEED);
      const takes = () => concurrency > 1 ? Math.floor(random() * 20) : 0;
      const plan = range(COUNT).map((n) => ({
        ...fateOf(n, random),
        takes: takes(),
      }));

      // A send that isn't confirmed is sent again, so all of them count.
      const unsent = [...plan];
      async function sendSome(count) {
        for (const job of unsent.splice(0, count)) {
          const body = job.fate === "unreadable"
            ? `{"n":${job.n},`
            : JSON.stringify(job);
          const sent = () =>
            place.broker.send(place.topic, { body, key: `${job.n % 60}` });
          await until(
            "a confirm",
            () => sent().catch(() => sleep(200)),
            120_000,
          );
        }
      }

      const workers = [];
      function startWorker(more, onLine) {
        workers.push(
          place.worker(
            { delays: [100, 700], pause: 20, concurrency, ...more },
            onLine,
          ),
        );
        return workers.at(-1);
      }

      async function killReceivers(times) {
        for (const _ of range(times)) {
          // Mostly while it is busy with a copy, which is when a loss would
          // happen.
          const cue = random() < 0.7
            ? /^received \d+ (reject|defer)/
            : /^received/;
          let left = 1 + Math.floor(random() * 6);
          const cued = Promise.withResolvers();
          const onLine = ({ text }) =>
            cue.test(text) && --left === 0 && cued.resolve();
          const worker = startWorker({ markers }, onLine);
          const sending = sendSome(75);
          const stopped = await Promise.race([
            cued.promise,
            worker.exited.then(() => true),
            sending.then(() => sleep(4000)), // Another receiver has the work.
          ]);
          await worker.stop("SIGKILL");
          await sending;
          if (stopped !== true) continue;
          assertEquals(worker.lines.at(-1).text, "nobody caught this");
          assertEquals(await worker.exited, 1);
          await killReceivers(1); // It stopped by itself, which is no kill.
        }
      }

      await killReceivers(KILLS / 2 - 2);
      const second = startWorker();
      await killReceivers(4);
      assertEquals(await second.stop(), 0);
      await killReceivers(KILLS / 2 - 2);

      const survivor = startWorker();
      await survivor.prints(/^waiting/);
      if (own) {
        const crash = () => own.kill().then(() => own.start());
        await Promise.all([sendSome(Infinity), sleep(50).then(crash)]);
        await survivor.prints(/^reconnecting to/);
        await survivor.prints(/^waiting/, 2);
      } else await sendSome(Infinity);

      const numbers = (pattern) =>
        workers.flatMap((worker) => worker.matching(pattern))
          .map((line) => Number(line.text.match(pattern)[1]));
      let ends, lost;
      await until("every message", async () => {
        const letters = await place.letters(0);
        ends = {
          handled: numbers(/^handled (\d+)/),
          dropped: numbers(/^dropped .* n=(\d+)/),
          dead: letters.map(({ body }) => Number(text(body).match(/\d+/))),
        };
        lost = plan.filter(({ n, end }) => !ends[end].includes(n));
        return lost.length === 0;
      }).catch((error) => assert(lost, error.stack));

      const duplicates = Object.values(ends).flat().length -
        (COUNT - lost.length);
      console.log(
        `${transport}, ${concurrency} at once, seed ${SEED}: ${COUNT} sent, ${lost.length} lost, ${duplicates} duplicates`,
      );
      assertEquals(lost, []);
      assert(Object.values(ends).every((numbers) => numbers.length > 0));
      assertEquals(workers.flatMap((w) => w.matching(/^two handlers/)), []);
      assertEquals(await survivor.stop(), 0);
    });
  }
}
