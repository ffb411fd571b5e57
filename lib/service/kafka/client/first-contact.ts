// SPDX-License-Identifier: MIT

// Finds out, at the first connection, whether the broker will talk to us. One
// that wants a login or TLS just hangs up, which kafkajs reports as an outage.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import type { KafkaConfig } from "kafkajs";
import SaslHandshake from "kafkajs/src/protocol/requests/saslHandshake/index.js";
import { hasCode } from "../../../kafka.ts";
import { errorText } from "../../report.ts";
import type { Client } from "./client.ts";
import { explain, LastingError, loginRefusal } from "./errors.ts";

/** Makes a client with these options changed. */
type NewClient = (changed?: Partial<KafkaConfig>) => Client;

const TLS_FAILURE = /certificate|issuer|ERR_(TLS|SSL)|\balert\b/i;

/** Rejects with a LastingError if the broker is there, and refuses us. */
export async function makeFirstContact(
  config: KafkaConfig,
  newClient: NewClient,
): Promise<void> {
  const client = newClient();
  try {
    // Any broker tells its versions. Only one that lets us in tells more.
    await ask(client, (broker) => broker.metadata([]));
  } catch (error) {
    const refusal = await refusalBehind(error, client, config, newClient);
    throw refusal
      ? new LastingError(refusal, { cause: error })
      : explain(error);
  }
}

const tlsFailed = (why: string): string =>
  `TLS failed: ${why}. Check ca, cert and key in the ssl option`;

async function refusalBehind(
  error: unknown,
  { sockets }: Client,
  { ssl, sasl }: KafkaConfig,
  newClient: NewClient,
): Promise<string | undefined> {
  if (hasCode(error, /ILLEGAL_SASL_STATE/)) {
    return "it takes no SASL login on this port: leave out the sasl option";
  }
  if (hasCode(error, /UNSUPPORTED_SASL_MECHANISM/)) {
    return `it takes no SASL login by ${sasl?.mechanism}: use another`;
  }
  const login = loginRefusal(error);
  if (login) return login;
  const { message, code } = Object(sockets.lastError);
  if (TLS_FAILURE.test(`${message} ${code}`)) return tlsFailed(message.trim());

  const unanswered =
    /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|timeout|stopped answering|is closed/;
  if (unanswered.test(errorText(explain(error)))) return;

  if (sockets.silentAfterTls) {
    return tlsFailed(
      "it hung up after the handshake, and may want a client certificate",
    );
  }

  // It hung up. These two questions give away no secret.
  if (!sasl && await offersLogin(newClient({ retry: ONCE }))) {
    return "it wants a login: give the sasl option";
  }
  if (!ssl) return;
  const plain = newClient({ retry: ONCE, ssl: false, sasl: undefined });
  const answers = await ask(plain, () => true).catch(() => false);
  if (answers) return "it speaks no TLS on this port: leave out the ssl option";
}

const ONCE = { retries: 0 };

async function offersLogin(client: Client): Promise<boolean> {
  const SASL_HANDSHAKE = 17;
  try {
    await ask(client, (broker) => {
      const call = broker.lookupRequest(SASL_HANDSHAKE, SaslHandshake);
      return broker.connectionPool.send(call({ mechanism: "PLAIN" }));
    });
    return true;
  } catch (error) {
    return hasCode(error, /UNSUPPORTED_SASL_MECHANISM/); // It has another.
  }
}

async function ask<T>(
  client: Client,
  question: (broker: any) => T,
): Promise<T> {
  const cluster: any = client.createCluster({});
  try {
    await cluster.connect();
    return await question(cluster.brokerPool.seedBroker);
  } finally {
    client.closeAfter(cluster.disconnect());
  }
}
