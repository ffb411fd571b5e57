// SPDX-License-Identifier: MIT

// Feeds a group's records to the lanes, and commits what they have settled.

import { delayOf, hasCode } from "../../../kafka.ts";
import type { Lanes } from "../../transport/lanes.ts";
import { type Session, sleep } from "../../transport/session.ts";
import type { Client } from "../client/client.ts";
import type { Connection } from "../client/connection.ts";
import type { OnNewClient } from "../client/coordinator.ts";
import { nameOf, type TopicPartition } from "../client/log.ts";
import {
  type Answer,
  type FetchPlan,
  type Member,
  Membership,
} from "../client/membership.ts";
import { Assignment } from "./assignment.ts";
import { type Commit, commitsOf, toMetadata } from "./commits.ts";
import { retryTopicsInUse } from "./group.ts";
import { Partition } from "./partition.ts";
import type { Reading } from "./reading.ts";
import { resume } from "./resume.ts";
import { retryTopics, Trimmer } from "./retry-topics.ts";

const COMMIT_MS = 100;
const TRIM_MS = 10_000;

/** How often an idle receiver checks that Kafka still has its commits. */
const IDLE_CHECK_MS = 10_000;

export class GroupConsumer implements Member {
  readonly membership: Membership;
  readonly onNewClient: OnNewClient = (task) => this.#kafka.reading(task);
  readonly #kafka: Connection;
  readonly #session: Session;
  readonly #reading: Reading;
  readonly #client: Client;
  readonly #trimmer: Trimmer;
  #assignment: Assignment;
  #hasJoined = false;
  /** Those of this generation, once it has joined. */
  #lanes?: Lanes;
  #commits = Promise.resolve();
  /** When we last saw that Kafka still had our commits. */
  #checkedAt = 0;
  #somePaused = false;

  constructor(kafka: Connection, session: Session, reading: Reading) {
    const { group, log } = reading;
    this.#kafka = kafka;
    this.#session = session;
    this.#reading = reading;
    this.#assignment = new Assignment([], reading);
    this.#trimmer = new Trimmer(kafka, group, log);
    this.#client = kafka.client();
    const config = kafka.consumerConfig(group);
    this.membership = new Membership(this.#client, session, config, this);
  }

  async start(): Promise<void> {
    const [session, client] = [this.#session, this.#client];
    const [reading, membership] = [this.#reading, this.membership];
    client.endSessionOnTrouble(session, () => this.#hasJoined);
    const leaving = new AbortController();
    this.#keepCommitting(leaving.signal);
    const trimming = setInterval(() => {
      // A trim opens connections, and a whole fleet may be waiting to join.
      if (!membership.isJoining) this.#trimmer.trim();
    }, TRIM_MS);
    session.onEnd(async () => {
      leaving.abort();
      clearInterval(trimming);
      const committed = this.#letGo();
      const left = committed.then(() => membership.leave());
      await Promise.all([
        client.closeAfter(left).then(() => reading.formerId = membership.id),
        committed.then(() => this.#trimmer.trim()),
      ]);
    });
    const { formerId } = reading;
    reading.formerId = undefined; // Two sessions must never share one.
    await membership.start(formerId);
  }

  async beforeJoin(): Promise<void> {
    await this.#letGo();
    const { group } = this.#reading;
    const all = await this.#kafka.admin((admin) => retryTopics(admin, group));
    for (const topic of all) this.membership.subscribe(topic);
  }

  async afterJoin(assigned: TopicPartition[]): Promise<void> {
    const [reading, { signal }] = [this.#reading, this.#session];
    const { cluster } = this.membership;
    const wasHereFirst = this.#hasJoined;
    const commits = await this.#kafka.admin(async (admin) => {
      const inUse = await retryTopicsInUse(
        admin,
        reading,
        wasHereFirst,
        signal,
      );
      for (const topic of inUse) this.membership.subscribe(topic);
      return commitsOf(admin, reading.group);
    });
    const stored = new Map(commits.map((commit) => [nameOf(commit), commit]));
    const partitions: Partition[] = [];
    for await (const settled of resume(cluster, reading, assigned, stored)) {
      const partition = this.#open(settled);
      partition.committed = stored.get(nameOf(partition))?.offset ?? -1;
      partitions.push(partition);
    }
    if (signal.aborted) return;
    this.#assignment = new Assignment(partitions, reading);
    this.#lanes = reading.lanes(this.#session);
    this.#hasJoined = true;
    // Commit every partition now. If a commit later vanishes, so has its topic.
    await this.#commit();
  }

  async beforeFetch(): Promise<FetchPlan> {
    // An open fetch fails when its topic is deleted, but a pause hides that.
    if (this.#somePaused && Date.now() - this.#checkedAt > 2 * COMMIT_MS) {
      await this.#commit(2 * COMMIT_MS);
    }
    const plan = this.#assignment.plan(this.#lanes!.backlog);
    this.#somePaused = plan.wanted.length < this.#assignment.partitions.length;
    return plan;
  }

  afterFetch(answers: Answer[], waited: number): void {
    this.#assignment.take(answers, waited);
  }

  #open(commits: Commit[]): Partition {
    const { topic, concurrency, handle } = this.#reading;
    const { membership } = this;
    const name = nameOf(commits[0]);
    const kind = commits[0].topic === topic ? "fresh" : "deferred";
    const delay = kind === "fresh" ? 0 : delayOf(commits[0].topic);
    const partition: Partition = new Partition(commits, delay, (record) => {
      // One at a time, a whole partition keeps its order. Otherwise a key does.
      const lane = concurrency === 1 ? name : record.keyText();
      this.#lanes!.add(lane, async (redeliveries, signal, wait) => {
        if (membership.isOverdue && !await membership.catchUp()) return false;
        return await handle(partition, record, redeliveries, signal, wait);
      }, kind);
    });
    return partition;
  }

  /** Waits for the handlers that are running, commits, and forgets the rest. */
  async #letGo(): Promise<void> {
    const { partitions } = this.#assignment;
    const { former } = this.#reading;
    for (const partition of partitions) partition.close();
    await this.#lanes?.close();
    await this.#commit();
    for (const partition of partitions) {
      const { committed, moved } = partition;
      const uncommitted = moved ? partition.toCommit() : undefined;
      if (committed < 0) former.delete(nameOf(partition));
      else former.set(nameOf(partition), { committed, uncommitted });
    }
    this.#assignment = new Assignment([], this.#reading);
  }

  /** Not on an interval, which would pile them up on a slow link. */
  async #keepCommitting(until: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(COMMIT_MS, until);
      if (until.aborted) return;
      await this.#commit(IDLE_CHECK_MS);
    }
  }

  /**
   * One at a time, so that a later offset is never overwritten. With nothing to
   * commit, it still checks our commits if it hasn't done so for `checkAfter`.
   */
  #commit(checkAfter = Infinity): Promise<void> {
    return this.#commits = this.#commits.then(async () => {
      const { partitions } = this.#assignment;
      const moved = partitions.filter((partition) => partition.moved);
      if (!moved.length && Date.now() - this.#checkedAt < checkAfter) return;
      // Kafka deletes a topic's commits with it, so one for each topic will do.
      // A new commit would hide the deletion, and be wrong for a remade topic.
      const known = partitions.filter(({ committed }) => committed >= 0);
      const samples = new Map(known.map((each) => [each.topic, each]));
      if (
        !await this.membership.coordinator.hasCommits([...samples.values()])
      ) {
        return this.membership.rejoin();
      }
      this.#checkedAt = Date.now();
      if (moved.length > 0) await this.#store(moved);
    }).catch(this.membership.onError);
  }

  async #store(partitions: Partition[]): Promise<void> {
    const { bareCommits, log } = this.#reading;
    const commits = partitions.map((partition) => partition.toCommit());
    for (const partition of partitions) partition.moved = false;
    try {
      await this.membership.coordinator.commit(
        bareCommits
          ? commits
          : commits.map((each) => ({ ...each, metadata: toMetadata(each) })),
      );
    } catch (error) {
      for (const partition of partitions) partition.moved = true;
      if (bareCommits || !hasCode(error, /METADATA_TOO_LARGE/)) throw error;
      this.#reading.bareCommits = true;
      log.warn(BARE_COMMITS);
      return this.#store(partitions);
    }
    partitions.forEach((each, i) => each.committed = commits[i].offset);
    this.#trimmer.onCommit(commits);
  }
}

const BARE_COMMITS = "Kafka refuses the metadata of our commits as too " +
  "large, so they now have none, and a restart repeats what was settled past " +
  "a don't-ack. Raise the brokers' offset.metadata.max.bytes to 4096";
