// SPDX-License-Identifier: MIT

import {
  kafkaAddress,
  rabbitmqAddress,
} from "../../lib/service/command/address.ts";
import { serves } from "./clients.ts";
import { folderOf, start } from "./instance.ts";
import { type Broker, TITLES } from "./kinds.ts";
import { freePort, isFree } from "./ports.ts";
import { lock } from "./processes.ts";

/**
 * Uses the broker that answers, or starts one. Says why if it can do neither.
 */
export async function ensure(broker: Broker): Promise<boolean> {
  try {
    const address = broker === "kafka"
      ? `kafka://${kafkaAddress().brokers[0]}`
      : rabbitmqAddress().url;
    const { hostname, port: given, protocol } = new URL(address);
    const port = Number(given || (protocol === "amqps:" ? 5671 : 5672));
    const where = `${hostname}:${port}`;
    const local = ["localhost", "127.0.0.1"].includes(hostname);

    const folder = folderOf(broker);
    using _ = await lock(`${folder}.lock`); // Another `up` may be starting it.
    if (!await serves(broker)) {
      if (!local) throw new Error(`${where} doesn't answer, and isn't local`);
      const usual = broker === "kafka" ? 9093 : 15672;
      const secondPort = usual !== port && isFree(usual) ? usual : freePort();
      await start({ broker, folder, port, secondPort }, () => serves(broker));
      if (broker === "rabbitmq") {
        console.log(`Its management page is http://localhost:${secondPort}`);
      }
    }
    console.log(`${TITLES[broker]} is up at ${where}`);
    return true;
  } catch (error) {
    console.error(`No ${TITLES[broker]}: ${(error as Error).message}`);
    return false;
  }
}
