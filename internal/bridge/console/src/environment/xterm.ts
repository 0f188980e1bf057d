// The terminal's emulator is a bundle of its own, which a page loads only when it shows a terminal.
export { FitAddon } from "@xterm/addon-fit";
export { Terminal } from "@xterm/xterm";
