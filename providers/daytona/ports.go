package daytona

// The ports of Daytona's daemon. The token of any port opens these too, and three of them give a shell.
const toolboxPort, sshPort, terminalPort, recordingsPort = 2280, 22220, 22222, 33333
