package deploy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/crypto/bcrypt"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const nodeTimeout = 10 * time.Second

// Account says how a tenant connects to NATS.
type Account struct {
	Tenant string `json:"tenant"`
	URL    string `json:"natsUrl"`
	CA     string `json:"natsCa"`
}

// AddAccount gives a tenant an account, or with renew a new password, on every node. After a failure it can be repeated.
func (d *Deployment) AddAccount(ctx context.Context, tenant string, renew bool) (Account, error) {
	password, err := d.writeAccount(tenant, renew)
	if err != nil {
		return Account{}, err
	}
	user := tenant + ":" + password + "@"
	// A new account's imports reach the other nodes only with a second reload.
	for range 2 {
		for i, node := range d.Nodes {
			if err := d.reload(ctx, node); err != nil {
				return Account{}, fmt.Errorf("reload %s at %s, which must be running: %w",
					nodeName(i), node.address(node.Port), err)
			}
		}
	}
	for i, node := range d.Nodes {
		conn, err := d.dial(user, "", node)
		if err != nil {
			return Account{}, fmt.Errorf("%s does not let the tenant in; copy %s to it, and run this again: %w",
				nodeName(i), d.Path(accountsFile), err)
		}
		conn.Close()
	}
	return Account{tenant, d.urls(user, d.Nodes...), d.Path(CAFile)}, nil
}

func (d *Deployment) writeAccount(tenant string, renew bool) (password string, _ error) {
	if err := events.CheckTenant(tenant); err != nil {
		return "", err
	}
	lock, err := flock.Acquire(d.Path("operator/lock"))
	if err != nil {
		return "", fmt.Errorf("another command may be changing the deployment: %w", err)
	}
	defer lock.Close()
	current, err := Load(d.Dir)
	if err != nil {
		return "", err
	}
	name := "operator/tenants/" + tenant + ".password"
	if renew {
		if err := os.RemoveAll(d.Path(name)); err != nil {
			return "", err
		}
	}
	if password, err = d.readOrCreate(name, newSecret); err != nil {
		return "", err
	}
	// Keep a hash that still matches, because a new one would disconnect the tenant's clients.
	if bcrypt.CompareHashAndPassword([]byte(current.Passwords[tenant]), []byte(password)) != nil {
		// The lowest cost is enough: the password is random, and too long to be guessed at any speed.
		hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
		if err != nil {
			return "", err
		}
		current.Passwords[tenant] = string(hash)
	}
	return password, current.writeAccounts()
}

func (d *Deployment) dial(user, creds string, node Node) (*nats.Conn, error) {
	options, err := natsio.SecurityOptions(creds, d.Path(CAFile))
	if err != nil {
		return nil, err
	}
	return nats.Connect(d.urls(user, node), append(options, nats.Timeout(nodeTimeout), nats.NoReconnect())...)
}

func (d *Deployment) reload(ctx context.Context, node Node) error {
	conn, err := d.dial("", d.Path(systemSeed), node)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	reply, err := conn.RequestWithContext(ctx, "$SYS.REQ.SERVER."+conn.ConnectedServerId()+".RELOAD", nil)
	if err != nil {
		return err
	}
	if answer, _ := jsonx.Parse(reply.Data); answer.Get("error").Present() {
		return errors.New(answer.Get("error").Get("description").Text)
	}
	return nil
}
