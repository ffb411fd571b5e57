// SPDX-License-Identifier: MIT

// The settings that we give kafkajs, and how we read its errors and its events.

import kafkajs from "kafkajs";
import type { Consumer, KafkaConfig, ProducerConfig } from "kafkajs";
import type { Log } from "../pump.ts";
import type { Session } from "../transport/session.ts";
import { causes, errorText } from "../report.ts";
import "./patches.ts";

export const CLIENT = {
  clientId: "pump",
  connectionTimeout: 3000,
  logLevel: 0,
  // Short, because the session above us says what is happening and tries again.
  retry: { initialRetryTime: 100, maxRetryTime: 1000, retries: 5 },
};

export const PRODUCER: ProducerConfig = {
  allowAutoTopicCreation: false,
  createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
};

export const CONSUMER = {
  allowAutoTopicCreation: false,
  sessionTimeout: 10_000, // How long a killed receiver keeps its partitions.
  heartbeatInterval: 1000,
  rebalanceTimeout: 300_000, // How long a rebalance waits for a handler.
  metadataMaxAge: 10_000, // How soon we notice a new partition.
  maxWaitTimeInMs: 100, // A paused partition resumes with the next fetch.
  retry: { restartOnFailure: (): Promise<boolean> => Promise.resolve(false) },
};

/** kafkajs has no event for some troubles, which show only in its log. */
export function overhear(session: Session, log: Log): Partial<KafkaConfig> {
  let joined = false; // Until then, it may be trying one broker after another.
  return {
    logLevel: kafkajs.logLevel.INFO,
    logCreator: () => ({ log: { message, error } }) => {
      joined ||= message === "Consumer has joined the group";
      if (message.startsWith("Kafka deleted")) log.error(message);
      if (joined && /^Connection (error|timeout)/.test(message)) {
        session.lose(message.replace(/: $/, ""));
      }
      if (joined && /does not host this topic/.test(error)) session.lose(GONE);
      if (/Group authorization/.test(error)) session.lose(NO_GROUP);
    },
  };
}

export const GONE = "a topic was deleted or moved";
export const NO_GROUP = "this user lacks the Read ACL on the consumer group";

/** Ends the session if the consumer fails, which it would do in silence. */
export function tie(consumer: Consumer, session: Session): void {
  const { CRASH, REQUEST_TIMEOUT } = consumer.events;
  consumer.on(CRASH, ({ payload }) => session.lose(explain(payload.error)));
  consumer.on(REQUEST_TIMEOUT, () => session.lose("it has stopped answering"));
  session.onEnd(() => consumer.disconnect());
}

/** Whether it holds a protocol error such as UNKNOWN_TOPIC_OR_PARTITION. */
export function hasCode(error: unknown, code: RegExp): boolean {
  return causes(error).some((cause) => code.test(Object(cause).type ?? ""));
}

/** kafkajs wraps its errors, often several deep. This says what is inside. */
export function explain(error: unknown): Error {
  const all = causes(error).map(Object);
  const root = all.at(-1).partitions?.[0]?.error ?? all.at(-1);
  const { api, topic, errorMessage } =
    [...all, root].find((each) => each.refused)?.refused ?? {};
  // A refused connection to a host with two addresses has a code and no text.
  const why = errorMessage || errorText(root).replace(/: $/, `: ${root.code}`);
  const text = topic ? `${why} (${api} on ${topic})` : why;
  return Object.assign(new Error(text, { cause: error }), { type: root.type });
}

const REFUSALS =
  /AUTHORIZATION|SASL|INCONSISTENT|POLICY|INVALID_(TOPIC|SESSION|GROUP|CONFIG)/;

export function incurable(error: unknown): string | undefined {
  const text = errorText(error);
  const codec = text.match(/^(\w+) compression not implemented/)?.[1];
  if (codec) {
    return `a batch is compressed with ${codec}, and kafkajs reads only gzip. ` +
      'Add this to the script: import "./codecs.ts"';
  }
  const login = causes(error).some((e) => /SASL/.test(Object(e).name));
  if (login || text === NO_GROUP || hasCode(error, REFUSALS)) return text;
}
