package embedded

import (
	"context"
	"math"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

const (
	// keeperPeriod is how often the disk and the server are checked.
	keeperPeriod = 200 * time.Millisecond
	// noStoreLimit replaces the server's own limit, which is fixed at its start from the space that is free then.
	noStoreLimit = math.MaxInt64 / 4
)

// Keeper runs a single server on a disk that others may fill. While that disk is nearly full, it reports so and gives
// the store space from a [Reserve]. It also restarts the server after a failed write, because a stream refuses all
// further writes until then.
type Keeper struct {
	config   natsconf.Config
	log      zerolog.Logger
	reserve  Reserve
	headroom headroom
	full     atomic.Bool
	// server is nil between a restart's attempts. Only one goroutine at a time may use it.
	server *Server
	addr   net.Addr
	// known are the problems that the store had at the first start, which a restart would not fix. The mesh gets such a
	// stream back, with its messages, by creating it again.
	known []string
}

// StartKeeper starts a server that Keep then looks after.
func StartKeeper(config natsconf.Config, reserve Reserve, log zerolog.Logger) (*Keeper, error) {
	config.MaxStoreBytes = noStoreLimit
	k := &Keeper{config: config, log: log, reserve: reserve, headroom: headroom{}}
	k.checkDisk()
	if err := k.start(); err != nil {
		return nil, err
	}
	k.known = k.server.problems()
	if len(k.known) == len(streamDirs(config.StoreDir)) && Encrypted(config.StoreDir) {
		k.server.Close()
		return nil, ErrWrongKey
	}
	k.addr = k.server.Addr()
	k.config.Listen = k.addr.String()
	return k, nil
}

// Addr returns the address for clients, which stays the same across restarts.
func (k *Keeper) Addr() net.Addr { return k.addr }

// URL returns that address with a user's credentials in it.
func (k *Keeper) URL(user, password string) string { return clientURL(k.addr, user, password) }

// Full reports whether the disk was nearly full at the last check.
func (k *Keeper) Full() bool { return k.full.Load() }

// Keep looks after the server until the returned function is called, which stops both.
func (k *Keeper) Keep() (stop func()) {
	stopChecking := wait.Every(context.Background(), keeperPeriod, func(context.Context) {
		k.checkDisk()
		k.checkServer()
	})
	return func() {
		stopChecking()
		if k.server != nil {
			k.server.Close()
		}
	}
}

func (k *Keeper) checkDisk() {
	roomy, err := k.reserve.replenish()
	if err != nil {
		k.log.Debug().Err(err).Msg("could not keep the store's reserve of disk space")
		return
	}
	switch wasFull := k.full.Swap(!roomy); {
	case roomy && wasFull:
		k.log.Info().Str("dir", k.config.StoreDir).Msg("the disk has room again")
	case !roomy && !wasFull:
		k.log.Error().Str("dir", k.config.StoreDir).
			Msg("the disk is full, so new work is refused; destroy an environment, or delete files")
	}
	// Streams get their headroom while there is still room, since a disk can fill between two checks. A failed write costs
	// more than a restart: nats-server 2.15 deadlocks if the write is that of a purge, which every rollup makes.
	if err := k.reserve.Spend(func() error { return k.headroom.secure(k.config.StoreDir) }); err != nil {
		k.log.Debug().Err(err).Msg("could not set disk space aside for every stream")
	}
}

func (k *Keeper) checkServer() {
	if k.server != nil {
		if !k.server.suspect.Swap(false) {
			return
		}
		problems := slices.DeleteFunc(k.server.problems(), func(problem string) bool { return slices.Contains(k.known, problem) })
		if len(problems) == 0 {
			return
		}
		k.log.Error().Strs("problems", problems).Msg("restarting the embedded NATS server, which could not write")
		k.server.Close()
		k.server = nil
	}
	if err := k.start(); err != nil {
		k.log.Error().Err(err).Msg("the embedded NATS server did not start, and is tried again")
		return
	}
	// The server logs nothing about a stream that it had no room to recover, so have the next check ask it.
	k.server.suspect.Store(true)
}

func (k *Keeper) start() (err error) {
	done := k.reserve.Borrow()
	defer done()
	if err := removeIncompleteStreams(k.config.StoreDir); err != nil {
		return err
	}
	if k.server, err = Start(k.config, k.log); err != nil {
		return err
	}
	clear(k.headroom) // Recovery truncates a partial write, which also frees that file's headroom.
	k.checkDisk()
	return nil
}
