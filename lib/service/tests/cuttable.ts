// SPDX-License-Identifier: MIT

// A connection to a place's broker whose sockets a test can reset.

import { connect, createServer, type Socket } from "node:net";
import type { Place } from "../../../compose/harness/place.ts";

export interface Cuttable {
  via: Place["broker"];
  cut(): void;
}

export async function cuttable(place: Place): Promise<Cuttable> {
  const sockets = new Set<Socket>();
  function keep(socket: Socket): Socket {
    sockets.add(socket);
    return socket.on("close", () => sockets.delete(socket));
  }
  function cut(): void {
    for (const socket of sockets) socket.destroy(new Error("reset by a test"));
  }
  if (place.transport === "kafka") {
    const via = await place.connect({
      socketFactory: ({ host, port, onConnect }) =>
        keep(connect({ host, port }, onConnect)),
    });
    return { via, cut };
  }

  const url = new URL(place.options.url as string);
  const target = { host: url.hostname, port: Number(url.port || 5672) };
  const proxy = createServer({ noDelay: true }, (client) => {
    const broker = connect({ ...target, noDelay: true });
    for (const [from, to] of [[client, broker], [broker, client]]) {
      keep(from).on("error", () => {}).on("close", () => to.destroy()).pipe(to);
    }
  });
  await new Promise<void>((ready) => proxy.listen(0, "127.0.0.1", ready));
  place.stack.defer(() => {
    proxy.close();
    cut();
  });
  url.host = `127.0.0.1:${Object(proxy.address()).port}`;
  return { via: await place.connect({ url: url.href }), cut };
}
