// SPDX-License-Identifier: MIT

// A group coordinator that is still loading, as on a new or restarted broker.

import { createConnection } from "node:net";
import { assert, assertEquals } from "@std/assert";
import { memoryLog } from "../../../../compose/harness/fakes.ts";
import { testOn } from "../../../../compose/harness/place.ts";

const [OFFSET_FETCH, FIND_COORDINATOR, JOIN_GROUP] = [9, 10, 11];
const [LOAD_IN_PROGRESS, NOT_AVAILABLE] = [14, 15];

/** A real load is over too soon, so this puts its errors in Kafka's answers. */
function loadingSockets(refusals) {
  return ({ host, port, onConnect }) => {
    const socket = createConnection({ host, port }, onConnect);
    const asked = new Map();
    const write = socket.write.bind(socket);
    socket.write = (request, ...rest) => {
      asked.set(request.readInt32BE(8), request.readInt16BE(4));
      return write(request, ...rest);
    };
    return socket.on("data", (answer) => {
      const api = answer.length > 8 && asked.get(answer.readInt32BE(4));
      if (api === FIND_COORDINATOR && refusals.toFind-- > 0) {
        answer.writeInt16BE(NOT_AVAILABLE, 12);
      } else if (api === OFFSET_FETCH && refusals.toServe-- > 0) {
        answer.writeInt16BE(LOAD_IN_PROGRESS, answer.length - 2);
      } else if (api === JOIN_GROUP && refusals.toServe-- > 0) {
        answer.writeInt16BE(LOAD_IN_PROGRESS, 12);
      }
    });
  };
}

testOn(
  ["kafka"],
  "a call waits for a coordinator that is loading",
  async (place) => {
    await place.fill(2);
    const refusals = {};
    const socketFactory = loadingSockets(refusals);
    const via = await place.connect({
      socketFactory,
      retry: { retries: 1, initialRetryTime: 10 },
    });
    const dlq = via.deadLetters({ topic: place.topic, log: memoryLog() });
    for (
      const [call, expected] of [
        [() => dlq.replay({ id: "1" }), 1],
        [() => dlq.status().then(({ letters }) => letters), 1],
        [() => dlq.purge(), 1],
      ]
    ) {
      Object.assign(refusals, { toFind: 3, toServe: 2 });
      assertEquals(await call(), expected);
      assert(refusals.toFind < 0 && refusals.toServe < 0);
    }
  },
);
