// SPDX-License-Identifier: MIT

// One session's way into a DLQ. It takes no letter until it is the only reader,
// and knows that it can publish whatever it may have to.

import type { ChannelModel } from "amqplib";
import { dlqOf } from "../../transport/contract.ts";
import type { Named } from "../../transport/options.ts";
import { noop, type Session } from "../../transport/session.ts";
import { channelFor, type Connection, STALL_MS } from "../client/connection.ts";
import { DlqLock } from "./lock.ts";
import { DlqPass, type Task } from "./pass.ts";
import { DlqReader } from "./reader.ts";
import { DlqWriter } from "./writer.ts";
import { typeOf } from "../client/inspect.ts";
import { unlessStalled } from "../client/link.ts";

export class DlqAccess {
  readonly connection: ChannelModel;
  readonly lock: DlqLock;
  readonly #rabbit: Connection;
  readonly #session: Session;
  readonly #named: Named;
  readonly #dlq: string;
  #writer?: DlqWriter;

  private constructor(
    rabbit: Connection,
    session: Session,
    named: Named,
    connection: ChannelModel,
  ) {
    this.#rabbit = rabbit;
    this.#session = session;
    this.#named = named;
    this.#dlq = dlqOf(named.topic);
    this.connection = connection;
    this.lock = new DlqLock(connection, this.#dlq);
  }

  static async open(
    rabbit: Connection,
    session: Session,
    named: Named,
  ): Promise<DlqAccess> {
    const linking = rabbit.linkFor(session);
    const link = await unlessStalled(linking, session.signal, STALL_MS);
    return new DlqAccess(rabbit, session, named, await link.opened);
  }

  /** Waits for an answer, but not for long once the session has ended. */
  ask<T>(answer: Promise<T>): Promise<T> {
    return unlessStalled(answer, this.#session.signal, STALL_MS);
  }

  /** Waits for its turn. With `knocks`, it asks a watch to make way. */
  async prepare(task: Task, { knocks = false } = {}): Promise<PreparedPass> {
    const { connection, lock } = this;
    const session = this.#session;
    const { topic, log } = this.#named;
    const type = await typeOf(connection, this.#dlq);
    // A purge with no filter keeps nothing, so it works during an alarm too.
    const keepsNone = task.removes && !task.replayOf && !task.pass.filtered;
    const renews = type === "quorum" && !keepsNone;
    const publishes = renews || task.replayOf !== undefined;
    const writer = publishes ? await this.#openWriter() : undefined;
    await writer?.checkMayPublish(this.#dlq); // Before we disturb a watch.

    const knock = (): Promise<void> =>
      this.#openWriter().then((each) => each.notify(lock.name)).catch(noop);
    const letters = await lock.claim(session.signal, knocks ? knock : noop);
    await writer?.checkMayPublish(this.#dlq); // We may have waited.
    const openChannel = () => channelFor(session, connection);
    const reader = new DlqReader(openChannel, this.#dlq, type, letters);
    const tools = { session, topic, log, reader, writer, renews };
    return { letters, pass: new DlqPass(task, tools) };
  }

  async #openWriter(): Promise<DlqWriter> {
    this.#writer ??= new DlqWriter(await this.#rabbit.linkFor(this.#session));
    return this.#writer;
  }
}

export interface PreparedPass {
  letters: number;
  pass: DlqPass;
}
