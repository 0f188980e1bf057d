// This is bundled apart, so that only the terminal's page loads it.

export { FitAddon } from "@xterm/addon-fit";
export { Terminal } from "@xterm/xterm";
