// SPDX-License-Identifier: MIT

import { actionOf } from "../../../lib/service/actions.ts";
import { inOrder } from "../../../lib/service/recipes/in-order.ts";
import { memoryLog, message, text } from "../../harness/fakes.ts";

/** How many ms it takes to park this many keys in a file, and to retry them. */
export async function parkingTime(keys: number): Promise<number> {
  const folder = await Deno.makeTempDir();
  let down = true;
  const handler = inOrder<string>(() => down && Promise.reject("down"), {
    path: `${folder}/parked.db`,
    key: ({ body }) => body,
    parse: text,
    log: memoryLog(),
  });
  const started = performance.now();
  for (let n = 0; n < keys; n++) {
    try {
      await handler(message(`${n}`));
    } catch (error) {
      if (actionOf(error) !== "park") throw error;
    }
  }
  down = false;
  while (handler.parked() > 0) await handler.retry();
  const ms = performance.now() - started;
  await handler.close();
  await Deno.remove(folder, { recursive: true });
  return ms;
}
