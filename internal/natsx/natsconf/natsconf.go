// Package natsconf writes NATS server configurations. The repository's
// nats.conf, the embedded server and the tests all get theirs here, so the
// account rules exist once.
package natsconf

import (
	_ "embed"
	"strings"
	"text/template"
)

// The mesh's own account, and its user.
const (
	MeshAccount = "MESH"
	MeshUser    = "mesh"
)

// Config is what varies between servers.
type Config struct {
	// Listen is the host and port for clients. The port -1 picks a free one.
	Listen   string
	StoreDir string
	// StoreKey, if set, encrypts the store's files.
	StoreKey     string
	MeshPassword string
	// MeshKey, if set, is the public nkey that takes the password's place, and SystemKey that of the system account's user.
	MeshKey, SystemKey string
	Tenants            []Tenant
	// Accounts, if set, is the name of a file beside this one that has the text of [Config.RenderAccounts].
	Accounts string
	TLS      *TLS
	// MaxStoreBytes, if set, replaces the server's own limit, which is three quarters of the free disk.
	MaxStoreBytes int64
	Cluster       *Cluster
	// FromVariables says that the passwords and StoreKey are not values, but the names of environment variables.
	FromVariables bool
}

// Tenant is an account with one user of the same name.
type Tenant struct {
	Name, Password string
}

// TLS holds the paths of a server's PEM files.
type TLS struct{ Cert, Key, CA string }

// Cluster makes the server one node of several.
type Cluster struct {
	ServerName string
	// Listen is the host and port for other nodes, and Routes are their URLs.
	Listen string
	Routes []string
	// Advertise, if set, is the host and port at which they reach this one.
	Advertise string
}

// Sample returns the configuration that the repository ships as nats.conf.
func Sample() Config {
	return Config{
		Listen: "127.0.0.1:4222", StoreDir: "./data", FromVariables: true,
		StoreKey: "NATS_STORE_KEY", MeshPassword: "NATS_MESH_PASSWORD", Tenants: []Tenant{{"dev", "NATS_DEV_PASSWORD"}},
	}
}

//go:embed nats.conf.tmpl
var source string

// Render returns the text of a configuration file.
func (c Config) Render() (string, error) { return c.render("nats.conf") }

// RenderAccounts returns the part that is the same on every node.
func (c Config) RenderAccounts() (string, error) { return c.render("accounts") }

func (c Config) render(name string) (string, error) {
	escaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)
	quote := func(s string) string { return `"` + escaper.Replace(s) + `"` }
	secret := quote
	if c.FromVariables {
		secret = func(name string) string { return "$" + name }
	}
	file, err := template.New("nats.conf").Funcs(template.FuncMap{
		"quote":     quote,
		"secret":    secret,
		"discovery": func() []string { return []string{"$SRV.PING", "$SRV.PING.>", "$SRV.INFO", "$SRV.INFO.>"} },
	}).Parse(source)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	err = file.ExecuteTemplate(&text, name, c)
	return text.String(), err
}
