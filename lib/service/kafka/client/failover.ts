// SPDX-License-Identifier: MIT

// Makes a kafkajs client leave a broker that fails. By itself it would ask the
// same one again, or any other at random, and wait out each request.

// deno-lint-ignore-file no-explicit-any -- Its insides have no types.

import kafkajs from "kafkajs";
import sharedPromiseTo from "kafkajs/src/utils/sharedPromiseTo.js";
import shuffle from "kafkajs/src/utils/shuffle.js";
import { addressOf, type Brokers } from "./brokers.ts";
import { isBroken } from "./errors.ts";
import type { Call } from "./requests.ts";

const NotFound: new (text: string) => Error = kafkajs.KafkaJSBrokerNotFound;

/** For a question that any broker can answer, such as who leads a partition. */
export function askBrokersInTurn(pool: any, { rota }: Brokers): void {
  // It throws the last refusal, where kafkajs's own would hide them all.
  pool.withBroker = async (ask: (chosen: object) => Promise<unknown>) => {
    const connectedFirst = shuffle(Object.values(pool.brokers))
      .sort((a: any, b: any) => b.isConnected() - a.isConnected());
    const inTurn = rota.inTurn<any>(
      connectedFirst,
      (broker) => addressOf(broker.connectionPool),
    );
    let failure: unknown;
    for (const { nodeId } of inTurn) {
      try {
        return await ask({ nodeId, broker: await pool.findBroker({ nodeId }) });
      } catch (error) {
        failure = error;
      }
    }
    // With no broker yet, this error makes kafkajs fetch their list.
    throw failure ?? new NotFound("Kafka has named no broker");
  };
  pool.findConnectedBroker = () =>
    pool.withBroker(({ broker }: any) => broker)
      .catch(() => pool.connect().then(() => pool.seedBroker));
}

/**
 * Gives each of a connection's waits a deadline, and turns a miss into a broken
 * connection. Only after that does kafkajs look for another broker.
 */
export function failOver(
  connection: any,
  brokers: Brokers,
  isClosing: () => boolean,
): void {
  const { connect, send, connectionTimeout } = connection;
  const address = addressOf(connection);
  const pulse = brokers.pulseOf(connection);

  function noteFailure(error: unknown): never {
    if (isBroken(error) && !isClosing()) brokers.rota.onFailure(address);
    throw error;
  }

  function hangUp(): Error {
    const text = "it has stopped answering";
    connection.socket.destroy(new Error(text));
    return new kafkajs.KafkaJSConnectionError(text);
  }

  /** A request has no size until kafkajs encodes it, just before the write. */
  async function sendOnUplink(call: Call): Promise<unknown> {
    let onEnd: ((answered: boolean) => void) | undefined;
    async function encode(): Promise<unknown> {
      const encoded = await call.request.encode();
      onEnd ??= brokers.uplink.carry(encoded.size());
      return encoded;
    }
    const request = { ...call.request, encode };
    const answer = send.call(connection, { ...call, request });
    answer.then(() => onEnd?.(true), () => onEnd?.(false));
    return await answer;
  }

  // Unshared, each request that found it still opening would open a socket.
  connection.connect = sharedPromiseTo(async () => {
    try {
      await connect.call(connection);
    } catch (error: any) {
      const isAdvertised = !brokers.given.includes(address);
      if (isBroken(error) && isAdvertised && pulse.wasNeverHeard) {
        error.message = `Kafka advertised the address ${address}, which we ` +
          `can't reach: check its advertised.listeners. ${error.message}`;
      }
      noteFailure(error);
    }
    pulse.listenTo(connection.socket);
  });

  connection.send = async (call: Call) => {
    const { apiName } = call.request;
    const answer = pulse.watch(sendOnUplink(call));
    if (apiName === "Produce") brokers.watchAllIfSlow(answer);
    // A client's first request is not worth a wait, if it can go elsewhere.
    const mayMoveOn = apiName === "ApiVersions" &&
      brokers.hasSeedBesides(address);
    const timer = mayMoveOn ? setTimeout(hangUp, connectionTimeout) : undefined;
    try {
      return await answer;
    } catch (error: any) {
      if (error instanceof kafkajs.KafkaJSRequestTimeoutError) {
        noteFailure(hangUp());
      }
      // kafkajs would stay with a first address that accepts and then closes.
      if (mayMoveOn && isBroken(error)) {
        noteFailure(new kafkajs.KafkaJSConnectionError(error.message));
      }
      noteFailure(error);
    } finally {
      clearTimeout(timer);
    }
  };
}
