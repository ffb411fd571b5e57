// SPDX-License-Identifier: MIT

// Loaded before a script that the demo runs: closing its input stands for
// Ctrl-C. On Windows, no signal from another process lets it finish.

const { addSignalListener } = Deno;

Deno.addSignalListener = (name, listener): void => {
  if (name === "SIGINT") {
    Deno.stdin.readable.pipeTo(new WritableStream()).then(listener);
  }
  addSignalListener(name, listener);
};
