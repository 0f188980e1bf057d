package contract

import (
	"regexp"
	"strings"
	"time"
)

// The limits on services.
const (
	// MaxServices bounds the services of one environment.
	MaxServices = 16
	// MaxServiceBytes bounds the command, the directory and the variables of one service together.
	MaxServiceBytes = 16 << 10
	// MaxServiceOutput is how much of its latest output service.logs returns.
	MaxServiceOutput = 256 << 10
	// ServiceWait is how long service.put waits for the service's port.
	ServiceWait = time.Minute
)

// PutServiceRequest is the data of service.put, which stores a service and starts it. It is safe to repeat:
// a service that runs with the same definition is left alone.
type PutServiceRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	// Name is 1 to 63 letters, digits, dots, hyphens and underscores, and begins with a letter or a digit.
	Name string `json:"name" is:"required"`
	// Command is one shell string. It must stay in the foreground.
	Command string `json:"command" is:"required,min=1"`
	// Cwd is relative to the workspace. It defaults to the environment's.
	Cwd string            `json:"cwd,omitzero" is:"max=4096"`
	Env map[string]string `json:"env,omitzero"`
	// Port is where the service listens. The command finds it in the variable PORT, unless Env sets that.
	Port int `json:"port,omitzero" is:"min=1,max=65535"`
	// Restart starts the service anew, also if its definition is the same.
	Restart bool `json:"restart,omitzero"`
}

// Check refuses what no process can be started with.
func (r PutServiceRequest) Check() error {
	if err := checkServiceName(r.Name); err != nil {
		return err
	}
	if err := (ExecRequest{Command: r.Command, Cwd: r.Cwd, Env: r.Env}).Check(); err != nil {
		return err
	}
	if strings.TrimSpace(r.Command) == "" {
		return violate("command", "must not be blank")
	}
	size := len(r.Command) + len(r.Cwd)
	for name, value := range r.Env {
		size += len(name) + len(value)
	}
	if size > MaxServiceBytes {
		return violate("command", "must be at most %d bytes together with cwd and env; put the rest in a script", MaxServiceBytes)
	}
	return nil
}

var serviceName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func checkServiceName(name string) error {
	if !serviceName.MatchString(name) {
		return violate("name", `must be 1 to 63 letters, digits, ".", "-" or "_", and begin with a letter or a digit`)
	}
	return nil
}

// ServiceStatus says how a service is doing.
type ServiceStatus string

// The values of ServiceStatus.
const (
	// ServiceStarting means that its port does not listen yet, or that it has ended and is about to start again.
	ServiceStarting ServiceStatus = "starting"
	// ServiceRunning means that its command runs, and that its port listens if it has one.
	ServiceRunning ServiceStatus = "running"
	// ServiceFailing means that it keeps ending soon after it starts. It is still started again.
	ServiceFailing ServiceStatus = "failing"
	// ServiceStopped means that its environment is not running. It starts at the next wake.
	ServiceStopped ServiceStatus = "stopped"
)

// Service is a command that the mesh keeps running in an environment. Its variables are never shown, since they may be secret.
type Service struct {
	Name    string        `json:"name"`
	Command string        `json:"command"`
	Cwd     string        `json:"cwd,omitzero"`
	Port    int           `json:"port,omitzero"`
	Status  ServiceStatus `json:"status"`
	// Restarts counts how often the command has ended since the last put or wake.
	Restarts int `json:"restarts"`
	// ExitCode is that of the last run that ended.
	ExitCode *int `json:"exitCode,omitzero"`
}

// ServiceReply answers service.put.
type ServiceReply struct {
	Service Service `json:"service"`
}

// ListServicesReply answers service.list, by name.
type ListServicesReply struct {
	Services []Service `json:"services"`
}

// ServiceRequest is the data of service.logs and service.delete. Deleting a name that is not stored is no error.
type ServiceRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Name          string `json:"name" is:"required"`
}

// Check refuses a name that no service can have.
func (r ServiceRequest) Check() error { return checkServiceName(r.Name) }

// ServiceLogsReply answers service.logs.
type ServiceLogsReply struct {
	// Output is the end of what the service has printed on both streams since the last put or wake, with secrets masked.
	Output string `json:"output"`
}
