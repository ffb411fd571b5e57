// SPDX-License-Identifier: MIT

// The `url` option, as the nodes that it names. amqplib would fill whatever it
// can't read in an address with localhost and guest.

import { unescape } from "node:querystring";
import type { Options } from "amqplib";
import { AMQP_QUERY, amqpUrls } from "../../transport/addresses.ts";
import { checkName, checkOptions } from "../../transport/options.ts";

export type Url = string | URL | Options.Connect;

export interface Node {
  /** The host and the port, and never the password. */
  address: string;
  options: Options.Connect;
  /** Whether it has ever let us in, so that its port is the right one. */
  hasWorked?: true;
}

const PARTS = ["protocol", "hostname", "port", "username", "password", "vhost"];

export function nodesOf(url: Url | readonly Url[]): Node[] {
  const all = ([url].flat() as Url[]).flatMap(optionsOf);
  if (all.length === 0) throw new TypeError("url names no node");
  return all.map((options) => {
    const { protocol, hostname = "localhost", port } = options;
    const usualPort = protocol === "amqps" ? 5671 : 5672;
    return { address: `${hostname}:${port || usualPort}`, options };
  });
}

function optionsOf(url: Url): Options.Connect[] {
  if (typeof url !== "object" || url === null || "href" in url) {
    return amqpUrls("url", `${url ?? ""}`).map(fromUrl);
  }
  checkOptions("url", url, [...PARTS, ...AMQP_QUERY]);
  if ("hostname" in url) checkName("url.hostname", url.hostname);
  if (!/^amqps?$/.test(url.protocol ?? "amqp")) {
    throw new TypeError('url.protocol must be "amqp" or "amqps"');
  }
  return [url];
}

/** amqplib reads a URL too, but garbles a password that isn't ASCII. */
function fromUrl(url: URL): Options.Connect {
  const hasLogin = url.username !== "" || url.password !== "";
  return {
    ...Object.fromEntries(url.searchParams),
    protocol: url.protocol.slice(0, -1),
    hostname: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port) || undefined,
    username: hasLogin ? unescape(url.username) : undefined,
    password: hasLogin ? unescape(url.password) : undefined,
    vhost: url.pathname.slice(1), // amqplib unescapes this one.
  };
}
