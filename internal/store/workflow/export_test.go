package workflow

// WakeFor lets a test take the step with an environment that was read some time ago.
var WakeFor = Turns.wakeFor
