// SPDX-License-Identifier: MIT

// Stands in for the part of @std/log that we call. See ../jsr.ts.

export interface LogRecord {
  msg: string;
  datetime: Date;
}

export interface ConsoleHandlerOptions {
  formatter: (record: LogRecord) => string;
  useColors: boolean;
}

export class ConsoleHandler {
  constructor(_level: "INFO", readonly options: ConsoleHandlerOptions) {}
}

export class Logger {
  readonly handlers: ConsoleHandler[];

  constructor(
    _name: string,
    _level: "INFO",
    { handlers }: { handlers: ConsoleHandler[] },
  ) {
    this.handlers = handlers;
  }

  info(msg: string): void {
    this.#write(msg, 34);
  }

  warn(msg: string): void {
    this.#write(msg, 33);
  }

  error(msg: string): void {
    this.#write(msg, 31);
  }

  #write(msg: string, colour: number): void {
    for (const { options: { formatter, useColors } } of this.handlers) {
      const line = formatter({ msg, datetime: new Date() });
      console.log(useColors ? `\x1b[${colour}m${line}\x1b[39m` : line);
    }
  }
}
