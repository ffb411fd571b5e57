// SPDX-License-Identifier: MIT

import { folderOf, stop } from "./brokers/instance.ts";
import { BROKERS, TITLES } from "./brokers/kinds.ts";
import { choose } from "./choose.ts";

const chosen = choose("down", BROKERS);
await Promise.all((chosen.length > 0 ? chosen : BROKERS).map(async (broker) => {
  const stopped = await stop(folderOf(broker));
  const what = stopped ? "is stopped" : "was not started from here";
  console.log(`${TITLES[broker]} ${what}`);
}));
