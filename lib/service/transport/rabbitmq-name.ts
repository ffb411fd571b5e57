// SPDX-License-Identifier: MIT

// RabbitMQ's own options of a subscription. The embedded queue takes them too.

import { Buffer } from "node:buffer";
import { checkOptions, checkWhole, wrong } from "./options.ts";

export interface Binding {
  exchange: string;
  pattern: string;
}

export interface RabbitMqName {
  topic: string;
  /** Bound to the source at each connect. The exchanges must exist. */
  bindings?: readonly Binding[];
  /** The source's delivery limit, where a policy sets one. */
  deliveryLimit?: number;
}

export function checkRabbitMqName(name: RabbitMqName): void {
  const { bindings = [], deliveryLimit = 1 } = name;
  checkWhole("deliveryLimit", deliveryLimit, 1);
  if (!Array.isArray(bindings)) throw wrong("bindings", "a list", bindings);
  for (const binding of bindings) {
    checkOptions("a binding", binding, ["exchange", "pattern"]);
    const { exchange, pattern } = binding;
    if (!isShortText(exchange) || exchange === "") {
      throw wrong("a binding's exchange", "a name of 1 to 255 bytes", exchange);
    }
    if (!isShortText(pattern)) {
      throw wrong("a binding's pattern", "text of up to 255 bytes", pattern);
    }
  }
}

function isShortText(value: unknown): boolean {
  return typeof value === "string" && Buffer.byteLength(value) <= 255;
}
