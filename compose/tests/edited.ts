// SPDX-License-Identifier: MIT

import { join } from "node:path";
import { copyProject, type Place } from "../../lib/service/tests/harness.ts";

/** A copy of the project in which a sample's receive.ts has one change. */
export async function edited(
  place: Place,
  sample: string,
  from: string,
  to: string,
): Promise<string> {
  const root = await place.folder();
  copyProject(root);
  const file = join(root, place.transport, sample, "receive.ts");
  const parts = (await Deno.readTextFile(file)).split(from);
  if (parts.length !== 2) throw new Error(`${file} must have, once: ${from}`);
  await Deno.writeTextFile(file, parts.join(to));
  return root;
}
