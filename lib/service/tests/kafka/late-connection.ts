// SPDX-License-Identifier: MIT

// A program whose first address hangs, and which hears that the connection is
// open only after giving up on it, as when a handler has blocked the process.

import { createConnection } from "node:net";
import { connect } from "../../kafka/transport.ts";

const [hung, live] = Deno.args;
const connectionTimeout = 2000;
const heard = Promise.withResolvers<void>();

const kafka = await connect({
  brokers: [hung, live],
  connectionTimeout,
  socketFactory({ host, port, onConnect }) {
    if (`${host}:${port}` !== hung) {
      return createConnection({ host, port }, onConnect);
    }
    setTimeout(() => heard.resolve(onConnect()), connectionTimeout + 1);
    return createConnection({ host, port });
  },
});
await heard.promise;
await kafka.close();
console.log("closed");
