// SPDX-License-Identifier: MIT

// RabbitMQ from conda-forge or from the PATH, with all its files in one folder.

import { readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fromConda } from "./install.ts";
import type { Instance, Launch } from "./kinds.ts";
import { freePort } from "./ports.ts";
import { onPath } from "./processes.ts";

export const RABBITMQ_VERSION = "4.2.5";

export async function prepareRabbitMq(
  { folder, port, secondPort, settings: more = {}, member }: Instance,
): Promise<Launch[]> {
  const conda = await fromConda(`rabbitmq-server=${RABBITMQ_VERSION}`);
  const [server, epmd] = conda
    ? [
      join(conda, "lib/rabbitmq/sbin/rabbitmq-server"),
      join(conda, "bin/epmd"),
    ]
    : [onPath("rabbitmq-server"), onPath("epmd")];
  if (!server || !epmd) {
    throw new Error("install Docker, or micromamba, or rabbitmq-server 4");
  }

  if (conda) allowSpaces(dirname(server));

  const { node = "rabbit@localhost", nodes = [], cookie } = member ?? {};
  // A name with a dot is one of rabbitmq.conf's. Any other is Erlang's own.
  const { conf = [], erlang = [] } = Object.groupBy(
    Object.entries(more),
    ([name]) => name.includes(".") ? "conf" : "erlang",
  );
  const settings = [
    ...conf.map(([name, value]) => `${name} = ${value}`),
    `listeners.tcp.1 = 127.0.0.1:${port}`,
    "distribution.listener.interface = 127.0.0.1",
    "management.tcp.ip = 127.0.0.1",
    `management.tcp.port = ${secondPort}`,
    ...nodes.map((name, i) =>
      `cluster_formation.classic_config.nodes.${i + 1} = ${name}`
    ),
  ];
  writeFileSync(join(folder, "rabbitmq.conf"), `${settings.join("\n")}\n`);
  writeFileSync(join(folder, "enabled_plugins"), "[rabbitmq_management].\n");

  if (cookie) {
    writeFileSync(join(folder, ".erlang.cookie"), cookie, { mode: 0o600 });
  }

  const env = {
    HOME: folder,
    PATH: dirname(epmd) + delimiter + Deno.env.get("PATH"),
    ERL_EPMD_ADDRESS: "127.0.0.1",
    ERL_EPMD_PORT: String(member?.nameServerPort ?? freePort()),
    RABBITMQ_DIST_PORT: String(freePort()),
    RABBITMQ_NODENAME: node,
    RABBITMQ_CONF_ENV_FILE: join(folder, "rabbitmq-env.conf"),
    RABBITMQ_CONFIG_FILE: join(folder, "rabbitmq.conf"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "enabled_plugins"),
    RABBITMQ_MNESIA_BASE: join(folder, "data"),
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_LOGS: "-",
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: erlang
      .map(([name, value]) => `-rabbit ${name} ${value}`).join(" "),
    RABBITMQ_PID_FILE: join(folder, "pid"),
    // The script then becomes the server, so the id that we note is the
    // server's.
    RUNNING_UNDER_SYSTEMD: "true",
  };
  // Erlang would start its name server as a daemon that outlives RabbitMQ.
  // One of our own, on its own port, is one that we can stop.
  const programs = nodes.indexOf(node) > 0 ? [server] : [epmd, server];
  return programs.map((program) => ({ command: [program], env }));
}

/** Our copy's scripts leave three paths unquoted, which a space would split. */
function allowSpaces(scripts: string): void {
  for (const name of ["rabbitmq-env", "rabbitmq-defaults"]) {
    const before = readFileSync(join(scripts, name), "utf8");
    const after = before
      .replace(/(?<=`dirname )\$SCRIPT_PATH/, '"$&"')
      .replace(/(?<=^\. )\$\{RABBITMQ_SCRIPTS_DIR.*/m, '"$&"')
      .replace(/(?<=^SYS_PREFIX=)\/.*/m, '"$&"');
    if (after !== before) writeFileSync(join(scripts, name), after);
  }
}
