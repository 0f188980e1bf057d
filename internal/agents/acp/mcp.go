package acp

import (
	"maps"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/agentmesh/agentmesh/contract"
)

// SecretRefs returns the secrets that a profile's MCP servers name, each with the path of a server that does.
func SecretRefs(profile contract.Profile) map[string]string {
	refs := map[string]string{}
	for name, server := range profile.MCP {
		values := slices.Concat(server.Args, slices.Collect(maps.Values(server.Env)), slices.Collect(maps.Values(server.Headers)))
		for _, value := range values {
			if value.Kind == contract.SecretRef {
				refs[value.Key] = "mcp." + name
			}
		}
	}
	return refs
}

// serversOf returns a profile's MCP servers in ACP's form, with their secrets filled in.
func serversOf(profile contract.Profile, secrets map[string]string) ([]sdk.McpServer, error) {
	refs := SecretRefs(profile)
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if secrets[name] == "" {
			return nil, contract.Errorf(contract.FailedPrecondition,
				"the profile's %.128s needs the secret %s; store it with secret.put", refs[name], contract.QuoteSecretName(name))
		}
	}
	resolve := func(value contract.ConfigValue) string {
		switch {
		case value.Kind != contract.SecretRef:
			return value.Value
		case value.Format == "bearer":
			return "Bearer " + secrets[value.Key]
		default:
			return secrets[value.Key]
		}
	}
	servers := []sdk.McpServer{}
	for _, name := range slices.Sorted(maps.Keys(profile.MCP)) {
		switch server := profile.MCP[name]; {
		case server.Disabled():
		case server.URL != "":
			servers = append(servers, remoteServer(name, server, resolve))
		default:
			servers = append(servers, localServer(name, server, resolve))
		}
	}
	return servers, nil
}

func remoteServer(name string, server contract.MCPServer, resolve func(contract.ConfigValue) string) sdk.McpServer {
	headers := []sdk.HttpHeader{}
	for _, header := range slices.Sorted(maps.Keys(server.Headers)) {
		headers = append(headers, sdk.HttpHeader{Name: header, Value: resolve(server.Headers[header])})
	}
	if server.Transport == "sse" {
		return sdk.McpServer{Sse: &sdk.McpServerSseInline{Type: "sse", Name: name, Url: server.URL, Headers: headers}}
	}
	return sdk.McpServer{Http: &sdk.McpServerHttpInline{Type: "http", Name: name, Url: server.URL, Headers: headers}}
}

func localServer(name string, server contract.MCPServer, resolve func(contract.ConfigValue) string) sdk.McpServer {
	stdio := sdk.McpServerStdio{Name: name, Command: server.Command, Args: []string{}, Env: []sdk.EnvVariable{}}
	if server.Cwd != "" { // ACP has no member for a working directory, so a shell changes to it.
		stdio.Command, stdio.Args = "/bin/sh", []string{"-c", `cd "./$0" && exec "$@"`, server.Cwd, server.Command}
	}
	for _, arg := range server.Args {
		stdio.Args = append(stdio.Args, resolve(arg))
	}
	for _, variable := range slices.Sorted(maps.Keys(server.Env)) {
		stdio.Env = append(stdio.Env, sdk.EnvVariable{Name: variable, Value: resolve(server.Env[variable])})
	}
	return sdk.McpServer{Stdio: &stdio}
}

// unsupportedServer returns the name of a server whose transport the agent lacks, or "".
func unsupportedServer(servers []sdk.McpServer, can sdk.McpCapabilities) string {
	for _, server := range servers {
		if server.Http != nil && !can.Http {
			return server.Http.Name
		}
		if server.Sse != nil && !can.Sse {
			return server.Sse.Name
		}
	}
	return ""
}
