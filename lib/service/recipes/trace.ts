// SPDX-License-Identifier: MIT

// Makes each attempt at a message a span in its sender's trace, as
// OpenTelemetry's conventions for messaging describe a "process" span.

import { isUtf8 } from "node:buffer";
import {
  actionOf,
  type Handler,
  type Message,
  throwIfAction,
} from "../actions.ts";
import { asText, countIn, type Envelope } from "../envelope.ts";
import { errorText, textOf } from "../report.ts";
import {
  checkFunctions,
  checkName,
  checkOptions,
} from "../transport/options.ts";

export interface TracedOptions {
  /** Your own, from `import * as api from "@opentelemetry/api"`. */
  api: OpenTelemetry;
  /** Kafka: the subscription's group, for the span to name. */
  group?: string;
}

/** What we use of @opentelemetry/api, so that our types don't depend on it. */
export interface OpenTelemetry {
  ROOT_CONTEXT: unknown;
  SpanKind: { CONSUMER: number };
  SpanStatusCode: { ERROR: number };
  context: {
    active(): unknown;
    with(context: unknown, run: () => unknown): unknown;
  };
  propagation: {
    extract(context: unknown, carrier: unknown, getter: unknown): unknown;
  };
  trace: {
    getSpanContext(context: unknown): unknown;
    setSpan(context: unknown, span: unknown): unknown;
    getTracer(name: string): {
      startSpan(name: string, options: unknown, parent: unknown): Span;
    };
  };
}

interface Span {
  setAttributes(attributes: Attributes): unknown;
  setStatus(status: { code: number; message?: string }): unknown;
  recordException(error: { name: string; message: string }): unknown;
  end(): unknown;
}

/** The SDK leaves out an attribute that is undefined. */
type Attributes = Record<string, string | number | boolean | undefined>;
type Headers = Envelope["headers"];

/** A propagator reads only text, and Kafka's headers are bytes. */
const AS_TEXT = {
  keys: (headers: Headers): string[] => Object.keys(headers),
  get(headers: Headers, name: string): string | string[] | undefined {
    const inAnyCase = (each: string): boolean =>
      each.toLowerCase() === name.toLowerCase();
    const value = headers[name] ??
      headers[Object.keys(headers).find(inAnyCase) ?? name];
    if (Array.isArray(value)) return value.map(asText);
    return value == null ? undefined : asText(value);
  },
};

/** Put it inside `inOrder`, and outside the rest, whose action it records. */
export function traced<T>(
  handler: Handler<T>,
  options: TracedOptions,
): Handler<T> {
  checkOptions("traced", options, ["api", "group"]);
  const { api, group } = options;
  checkFunctions({ handler });
  if (group !== undefined) checkName("group", group);
  if (!api?.ROOT_CONTEXT || !api.context || !api.propagation || !api.trace) {
    const line = 'import * as api from "@opentelemetry/api"';
    throw new TypeError(`api must be the whole module, as from ${line}`);
  }
  const { context, propagation, trace } = api;

  return async (message) => {
    const { headers } = message.envelope;
    // From the root, so that a message with no trace joins nobody else's.
    const sender = propagation.extract(api.ROOT_CONTEXT, headers, AS_TEXT);
    // The conventions ask for links to the sender, and to any span around us.
    const links = [sender, context.active()]
      .map((each) => ({ context: trace.getSpanContext(each) }))
      .filter((link) => link.context);
    const attributes = attributesOf(message, group);
    const span = trace.getTracer("@handler-throws/pump").startSpan(
      `process ${message.topic}`, // Not the routing key, which may hold an id.
      { kind: api.SpanKind.CONSUMER, attributes, links },
      sender,
    );
    try {
      const inSpan = trace.setSpan(sender, span);
      const result = await context.with(inSpan, () => handler(message));
      throwIfAction(result);
      return result;
    } catch (error) {
      recordFailure(span, error);
      span.setStatus({
        code: api.SpanStatusCode.ERROR,
        message: textOf(error),
      });
      throw error;
    } finally {
      span.end();
    }
  };
}

function attributesOf(
  { id, topic, attempt, envelope }: Message<unknown>,
  group: string | undefined,
): Attributes {
  const { headers } = envelope;
  const isOurs = asText(headers.OriginalTopic) === topic;
  return {
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": topic,
    "messaging.consumer.group.name": group,
    "messaging.message.id": id,
    "pump.attempt": attempt,
    "pump.replays": isOurs ? countIn(headers.ReplayCount) : 0,
    ...brokerAttributesOf(envelope, topic),
  };
}

/** Only RabbitMQ counts deliveries, and only Kafka gives a timestamp. */
function brokerAttributesOf(envelope: Envelope, topic: string): Attributes {
  if ("deliveries" in envelope) {
    const { exchange, routingKey, properties } = envelope;
    const route = [exchange, routingKey, routingKey === topic ? "" : topic];
    const correlationId = properties?.correlationId as string | undefined;
    return {
      "messaging.system": "rabbitmq",
      "messaging.destination.name": route.filter(Boolean).join(":"),
      "messaging.rabbitmq.destination.routing_key": routingKey || undefined,
      "messaging.message.conversation_id": correlationId,
    };
  }
  if ("timestamp" in envelope) {
    const { key, body } = envelope;
    const keyText = key && isUtf8(key) ? asText(key) : undefined;
    return {
      "messaging.system": "kafka",
      "messaging.kafka.message.key": keyText,
      "messaging.kafka.message.tombstone": body === null || undefined,
    };
  }
  return { "messaging.system": "embedded" };
}

function recordFailure(span: Span, thrown: unknown): void {
  // An action says what is to be done. Its cause says what went wrong.
  const action = actionOf(thrown);
  const error = action ? (thrown as Error).cause ?? thrown : thrown;
  const { stack } = Object(error);
  const exception = { name: typeOf(error), message: errorText(error), stack };
  span.setAttributes({ "error.type": exception.name, "pump.action": action });
  span.recordException(exception);
}

/** A subclass often keeps the name "Error". `_OTHER` is the conventions' own. */
function typeOf(error: unknown): string {
  const { name, stack, constructor } = Object(error);
  if (typeof stack !== "string") return "_OTHER";
  return String(name === "Error" ? constructor?.name || name : name);
}
