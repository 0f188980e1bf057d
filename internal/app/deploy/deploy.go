// Package deploy writes and maintains a deployment's directory: the configuration of its NATS nodes, its keys, and its
// tenants' accounts.
package deploy

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nats-io/nkeys"

	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// The files of a directory. No server needs those under "operator".
const (
	manifestFile = "operator/deployment.json"
	systemSeed   = "operator/system.nk"
	caKeyFile    = "operator/ca-key.pem"
	storeKeyFile = "operator/store.key"
	accountsFile = "nats/accounts.conf"
	meshSeed     = "mesh/mesh.nk"
	keyFile      = "mesh/deployment.key"
	// CAFile is for everybody who connects, and EnvFile has the settings of coordinators, workers and bridges.
	CAFile  = "ca.pem"
	EnvFile = "mesh/mesh.env"
)

// Node is one NATS server.
type Node struct {
	Host      string `json:"host"`
	Port      int    `json:"port"`
	RoutePort int    `json:"routePort"`
	// RouteVia, if set, is the host and port of a proxy through which the other nodes reach this one.
	RouteVia string `json:"routeVia,omitzero"`
}

// ParseNode reads a host, or a host and the port for clients. The port for other nodes is 2000 above that.
func ParseNode(text string) (Node, error) {
	host, port, err := net.SplitHostPort(strings.TrimSpace(text))
	if err != nil {
		host, port = strings.TrimSpace(text), "4222"
	}
	number, err := strconv.Atoi(port)
	if err != nil || number < 1 || number > 63535 || (net.ParseIP(host) == nil && !hostName.MatchString(host)) {
		return Node{}, fmt.Errorf("the node %q must be a host, or a host and a port up to 63535", text)
	}
	return Node{Host: host, Port: number, RoutePort: number + 2000}, nil
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

func (n Node) address(port int) string { return net.JoinHostPort(n.Host, strconv.Itoa(port)) }

// listen returns the address to listen on, which is every interface unless the host is a loopback one.
func (n Node) listen(port int) string {
	if n.Host == "localhost" || net.ParseIP(n.Host).IsLoopback() {
		return n.address(port)
	}
	return "0.0.0.0:" + strconv.Itoa(port)
}

// Deployment is a directory and its manifest.
type Deployment struct {
	Dir     string `json:"-"`
	Version int    `json:"version"`
	Nodes   []Node `json:"nodes"`
	// StoreDir has a directory for each node's data.
	StoreDir string `json:"storeDir"`
	// Passwords holds the bcrypt hash of each tenant's password.
	Passwords map[string]string `json:"passwords"`
}

// Load reads a directory that Init has written.
func Load(dir string) (*Deployment, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	d := &Deployment{Dir: dir, Version: 1, Passwords: map[string]string{}}
	text, err := os.ReadFile(d.Path(manifestFile))
	if err != nil {
		return d, fmt.Errorf("%s is no deployment's directory; make one with agentmesh init, or give --dir: %w", dir, err)
	}
	if err := jsonx.Unmarshal(jsonx.TrimSpace(text), d); err != nil || d.Version != 1 || len(d.Nodes) == 0 {
		return nil, fmt.Errorf("%s is damaged, or was written by a newer release", d.Path(manifestFile))
	}
	return d, nil
}

// Init writes a directory. In one that exists it keeps the keys, the tenants and whatever is not given, and renews the
// nodes' certificates.
func Init(dir string, nodes []Node, storeDir string) (*Deployment, error) {
	d, err := Load(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(nodes) > 0 {
		d.Nodes = nodes
	} else if len(d.Nodes) == 0 {
		d.Nodes = []Node{{"127.0.0.1", 4222, 6222, ""}, {"127.0.0.1", 4223, 6223, ""}, {"127.0.0.1", 4224, 6224, ""}}
	}
	for i, node := range d.Nodes {
		if slices.Contains(d.Nodes[:i], node) {
			return nil, fmt.Errorf("the node %s is given twice", node.address(node.Port))
		}
	}
	if len(d.Nodes) == 2 {
		return nil, errors.New("two nodes stop when either does; give one, or at least three")
	}
	if d.StoreDir, err = filepath.Abs(cmp.Or(storeDir, d.StoreDir, d.Path("data"))); err != nil {
		return nil, err
	}
	for _, step := range []func() error{d.writeKeys, d.writeCertificates, d.writeNodes, d.writeAccounts} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// HasPlainStores reports whether a directory was written by a release whose nodes did not encrypt their stores.
func HasPlainStores(dir string) bool {
	_, manifestErr := os.Stat(filepath.Join(dir, manifestFile))
	_, keyErr := os.Stat(filepath.Join(dir, storeKeyFile))
	return manifestErr == nil && errors.Is(keyErr, fs.ErrNotExist)
}

// Path returns where one of the directory's files is.
func (d *Deployment) Path(name string) string { return filepath.Join(d.Dir, name) }

// write replaces a file atomically. Only its owner can read a new file; one that exists keeps its mode and owner.
func (d *Deployment) write(name, content string) error {
	path := d.Path(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".draft")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(content)
	earlier, statErr := os.Stat(path)
	if err == nil && statErr == nil { // A service may have been given access to the file.
		err = draft.Chmod(earlier.Mode())
		owner := earlier.Sys().(*syscall.Stat_t)
		_ = draft.Chown(int(owner.Uid), int(owner.Gid)) // Only root can change the owner, and only root needs to.
	}
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

// readOrCreate returns a file's text. If the file does not exist, it first writes what initial returns.
func (d *Deployment) readOrCreate(name string, initial func() (string, error)) (string, error) {
	text, err := os.ReadFile(d.Path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		return strings.TrimSpace(string(text)), err
	}
	made, err := initial()
	if err != nil {
		return "", err
	}
	return made, d.write(name, made+"\n")
}

func newSecret() (string, error) { return rand.Text() + rand.Text(), nil }

// publicKey returns the public key of the NATS user whose seed is in a file. It creates the seed if there is none.
func (d *Deployment) publicKey(name string) (string, error) {
	seed, err := d.readOrCreate(name, func() (string, error) {
		user, err := nkeys.CreateUser()
		if err != nil {
			return "", err
		}
		seed, err := user.Seed()
		return string(seed), err
	})
	if err != nil {
		return "", err
	}
	user, err := nkeys.FromSeed([]byte(seed))
	if err != nil {
		return "", fmt.Errorf("%s: %w", d.Path(name), err)
	}
	return user.PublicKey()
}

func (d *Deployment) writeKeys() error {
	if _, err := d.readOrCreate(keyFile, newSecret); err != nil {
		return err
	}
	c := d.Connection()
	return d.write(EnvFile, envText(
		"nats-url", c.URL, "nats-creds", c.Creds, "nats-ca", c.CA, "key-file", c.KeyFile, "replicas",
		strconv.Itoa(c.Store.Replicas),
	))
}

// envText takes flags' names and values in turn, and returns their variables in a form that a shell, systemd and
// Compose all read.
func envText(settings ...string) string {
	var text strings.Builder
	for setting := range slices.Chunk(settings, 2) {
		fmt.Fprintf(&text, "%s=%s\n", program.Variable(setting[0]), shellword.Quote(setting[1]))
	}
	return text.String()
}

func (d *Deployment) urls(user string, nodes ...Node) string {
	urls := make([]string, len(nodes))
	for i, node := range nodes {
		urls[i] = "tls://" + user + node.address(node.Port)
	}
	return strings.Join(urls, ",")
}

// Connection returns the settings for connecting to the mesh's own account.
func (d *Deployment) Connection() program.Connection {
	const replicas = 3
	return program.Connection{
		URL: d.urls("", d.Nodes...), Creds: d.Path(meshSeed), CA: d.Path(CAFile), KeyFile: d.Path(keyFile),
		Store: store.Config{Replicas: min(replicas, len(d.Nodes)), LogShards: program.DefaultLogShards},
	}
}

func nodeName(i int) string { return fmt.Sprint("node-", i+1) }

// NodeFile returns the path of a node's configuration. Nodes count from 0.
func (d *Deployment) NodeFile(i int) string { return d.Path("nats/" + nodeName(i) + ".conf") }

func (d *Deployment) writeNodes() error {
	storeKey, err := d.readOrCreate(storeKeyFile, newSecret)
	if err != nil {
		return err
	}
	var routes []string
	for _, node := range d.Nodes {
		routes = append(routes, "tls://"+cmp.Or(node.RouteVia, node.address(node.RoutePort)))
	}
	for i, node := range d.Nodes {
		base := "nats/" + nodeName(i)
		config := natsconf.Config{
			Listen: node.listen(node.Port), StoreDir: filepath.Join(d.StoreDir, nodeName(i)), StoreKey: storeKey,
			Accounts: filepath.Base(accountsFile),
			TLS:      &natsconf.TLS{Cert: d.Path(base + ".pem"), Key: d.Path(base + "-key.pem"), CA: d.Path(CAFile)},
		}
		if len(d.Nodes) > 1 {
			config.Cluster = &natsconf.Cluster{
				ServerName: nodeName(i), Listen: node.listen(node.RoutePort),
				Routes: slices.Delete(slices.Clone(routes), i, i+1), Advertise: strings.TrimPrefix(routes[i], "tls://"),
			}
		}
		text, err := config.Render()
		if err != nil {
			return err
		}
		if err := d.write(base+".conf", text); err != nil {
			return err
		}
	}
	return nil
}

func (d *Deployment) writeAccounts() (err error) {
	var config natsconf.Config
	if config.MeshKey, err = d.publicKey(meshSeed); err != nil {
		return err
	}
	if config.SystemKey, err = d.publicKey(systemSeed); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(d.Passwords)) {
		config.Tenants = append(config.Tenants, natsconf.Tenant{Name: name, Password: d.Passwords[name]})
	}
	text, err := config.RenderAccounts()
	if err != nil {
		return err
	}
	if err := d.write(manifestFile, string(jsonx.MarshalStably(d))+"\n"); err != nil {
		return err
	}
	return d.write(accountsFile, text+"\n")
}
