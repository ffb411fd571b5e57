// SPDX-License-Identifier: MIT

// A product can't be renamed before it is created. Its events wait together,
// and another product's go through.

import { connect } from "../../embedded/transport.ts";
import { log } from "../../../script.ts";
import type { Message } from "../../public.ts";
import { inOrder } from "../in-order.ts";

interface ProductEvent {
  product: string;
  type: "created" | "renamed";
  name: string;
}

const parse = (body: Uint8Array): ProductEvent =>
  JSON.parse(new TextDecoder().decode(body));

const topic = "products";
await using queue = await connect({ path: ":memory:" });
const done = new AbortController();

let longestName = 20;
function apply({ body: { product, type, name } }: Message<ProductEvent>): void {
  if (name.length > longestName) throw new Error("the name is too long");
  log.info(`${type} ${product}: ${name}`);
  if (product === "lamp") done.abort();
}

const handler = inOrder(apply, {
  path: ":memory:", // A service gives a file, so that a restart loses nothing.
  key: ({ body }) => body.product,
  parse,
  log,
});

const events: ProductEvent[] = [
  { product: "desk", type: "created", name: "Height-adjustable oak desk" },
  { product: "desk", type: "renamed", name: "Oak desk" },
  { product: "lamp", type: "created", name: "Reading lamp" },
];
for (const event of events) {
  const id = `${event.product}-${event.type}`;
  await queue.send(topic, { id, body: JSON.stringify(event) });
}
await queue.receive({ topic, parse, handler, log, signal: done.signal });

log.info("the fix: names may have 40 characters");
longestName = 40;
await handler.retry();
await handler.close();
