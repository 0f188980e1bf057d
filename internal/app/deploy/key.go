package deploy

import (
	"context"
	"os"

	"github.com/agentmesh/agentmesh/internal/store"
)

// RotateKey replaces the deployment key. The last one stays good until [Deployment.RetireKey].
// The new key is on disk before it is used, so a rotation that is cut short is finished by the next.
func (d *Deployment) RotateKey(ctx context.Context, db *store.Store) error {
	const nextFile = keyFile + ".next"
	current, err := d.keep(keyFile, newSecret)
	if err != nil {
		return err
	}
	next, err := d.keep(nextFile, newSecret)
	if err != nil {
		return err
	}
	if next != current {
		if err := db.RotateKey(ctx, current, next); err != nil {
			return err
		}
	}
	if err := d.write(keyFile, next+"\n"); err != nil {
		return err
	}
	return os.Remove(d.Path(nextFile))
}

// RetireKey leaves only the directory's key good.
func (d *Deployment) RetireKey(ctx context.Context, db *store.Store) error {
	current, err := d.keep(keyFile, newSecret)
	if err != nil {
		return err
	}
	return db.RotateKey(ctx, current, current)
}
