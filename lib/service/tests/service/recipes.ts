// SPDX-License-Identifier: MIT

// Every recipe at once, in the order that the manual shows on one line.

// deno-fmt-ignore-file

import { deferMessageOnError, type Handler } from "@handler-throws/pump";
import { audit } from "@handler-throws/pump/recipes/audit";
import { inOrder } from "@handler-throws/pump/recipes/in-order";
import { retry } from "@handler-throws/pump/recipes/retry";
import { timeout } from "@handler-throws/pump/recipes/timeout";
import { traced } from "@handler-throws/pump/recipes/trace";
import type { AuditOptions } from "../../recipes/audit.ts";
import type { InOrder, InOrderOptions } from "../../recipes/in-order.ts";
import type { TracedOptions } from "../../recipes/trace.ts";

export function withEveryRecipe<T>(
  apply: Handler<T>,
  { ms, sender, api }: { ms: number } & AuditOptions & TracedOptions,
  options: InOrderOptions<T>,
): InOrder<T> {
  const handler = inOrder(traced(deferMessageOnError(audit(retry(timeout(apply, { ms })), { sender })), { api }), options);
  return handler;
}
