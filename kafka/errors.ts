// SPDX-License-Identifier: MIT

// kafkajs wraps its errors, often several deep. These read what is inside.

interface KafkaError extends Error {
  type?: string;
  code?: unknown;
  errors?: unknown[];
  topic?: string;
}

function chain(error: unknown): KafkaError[] {
  if (!(error instanceof Error)) return [];
  const { cause, errors = [] } = error as KafkaError;
  return [error, ...[cause, ...errors].flatMap(chain)];
}

/** Whether it holds a protocol error such as UNKNOWN_TOPIC_OR_PARTITION. */
export function hasCode(error: unknown, code: RegExp): boolean {
  return chain(error).some(({ type = "" }) => code.test(type));
}

/** The same error, with its root cause for a message. */
export function explain(error: unknown): unknown {
  const root = chain(error).at(-1);
  if (!root) return error;
  // A refused connection to a host with two addresses has a code and no text.
  const text = root.message.replace(/: $/, `: ${root.code}`);
  return new Error(text + (root.topic ? ` (${root.topic})` : ""), {
    cause: error,
  });
}

const REFUSALS =
  /AUTHORIZATION|SASL|INCONSISTENT|POLICY|INVALID_(TOPIC|SESSION|GROUP|CONFIG)/;

/** Says why reconnecting can't cure this error, if it can't. */
export function incurable(error: unknown): string | undefined {
  for (const { name, message, type = "" } of chain(error).reverse()) {
    const codec = message.match(/^(\w+) compression not implemented/)?.[1];
    if (codec) {
      return `a batch is compressed with ${codec}, and kafkajs has only gzip. ` +
        `Set CompressionCodecs[CompressionTypes.${codec}] from kafkajs to a ` +
        `${codec} codec before you connect. The batch stays on the topic`;
    }
    if (name.includes("SASL") || REFUSALS.test(type)) return message;
  }
}
